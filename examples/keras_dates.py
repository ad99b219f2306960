"""Trains a character-level model to rewrite dates in ISO form, and decodes a batch in one compiled loop."""

import datetime
import os
import random
import sys

os.environ.update(KERAS_BACKEND="plait", KERAS_ALLOW_UNOFFICIAL_BACKEND="1")

import keras
import numpy as np
from keras import layers, ops

FORMATS = ["%d %B %Y", "%b %d, %Y", "%d.%m.%Y", "%m/%d/%Y", "%a %d %b %Y"]
ALPHABET = "_^$ ,-./0123456789abcdefghijklmnopqrstuvwxyz"
PADDING, START, END = range(3)
LONGEST_INPUT, LONGEST_OUTPUT, UNITS = 18, 11, 96


def encoded(texts, length):
    return np.array([[ALPHABET.index(c) for c in text.lower().ljust(length, "_")] for text in texts], "int32")


def dates(count):
    days = [datetime.date(1950, 1, 1) + datetime.timedelta(random.randrange(36500)) for _ in range(count)]
    return [day.strftime(random.choice(FORMATS)) for day in days], [day.isoformat() for day in days]


class Translator(keras.Model):
    """An encoder and a decoder with attention. Training feeds the decoder the true characters."""

    def __init__(self):
        super().__init__()
        self.embedding = layers.Embedding(
            len(ALPHABET), 32, embeddings_initializer=keras.initializers.RandomNormal(0, 1)
        )
        self.encoder = layers.Bidirectional(layers.GRU(UNITS // 2, return_sequences=True))
        self.decoder = layers.GRU(UNITS, return_sequences=True, return_state=True)
        self.attention = layers.Attention()
        self.classifier = layers.Dense(len(ALPHABET), activation="softmax")

    def encode(self, source):
        mask = source != PADDING
        return self.encoder(self.embedding(source), mask=mask), mask

    def decode(self, characters, memory, mask, state=None):
        queries, state = self.decoder(self.embedding(characters), initial_state=state)
        found = self.attention([queries, memory], mask=[None, mask])
        return self.classifier(ops.concatenate([queries, found], -1)), state

    def call(self, inputs):
        source, characters = inputs
        return self.decode(characters, *self.encode(source))[0]

    def predict_step(self, data):
        """Greedy decoding, until every row has ended."""
        source = keras.utils.unpack_x_y_sample_weight(data)[0]
        (memory, mask), rows = self.encode(source), len(source)

        def is_unfinished(position, text, state):
            return ops.any(ops.all(text != END, axis=1))

        def step(position, text, state):
            probabilities, state = self.decode(ops.slice(text, [0, position], (rows, 1)), memory, mask, state)
            return (
                position + 1,
                ops.slice_update(text, [0, position + 1], ops.argmax(probabilities, -1)),
                state,
            )

        start = 0, ops.full((rows, LONGEST_OUTPUT + 1), START, "int32"), ops.zeros((rows, UNITS))
        return ops.while_loop(is_unfinished, step, start, LONGEST_OUTPUT)[1][:, 1:]


def main(epochs=4):
    keras.utils.set_random_seed(0)
    sources, targets = dates(64 * 150)
    model = Translator()
    model.compile(keras.optimizers.Adam(5e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
    texts = encoded([f"^{target}$" for target in targets], LONGEST_OUTPUT + 1)
    model.fit((encoded(sources, LONGEST_INPUT), texts[:, :-1]), texts[:, 1:], 64, epochs, verbose=2)

    sources, targets = dates(256)
    rows = model.predict_on_batch(encoded(sources, LONGEST_INPUT))
    decoded = ["".join(ALPHABET[k] for k in row).partition("$")[0] for row in rows]
    for source, text in zip(sources[:5], decoded):
        print(f"{source:>20} -> {text}")
    share = np.mean([text == target for text, target in zip(decoded, targets)])
    print(f"{share:.1%} of {len(targets)} new dates are exactly right")
    return share


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
