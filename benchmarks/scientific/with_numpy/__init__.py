"""The programs in plain NumPy. Plait gets them unedited: if it refuses one, fix Plait."""
