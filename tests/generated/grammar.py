"""Expands templates of Python source at random.

A rule is a table from features to templates, which are separated by blank lines or, if each takes one line,
by ` ; `. Each seed uses a few features, so that those meet often and a refused one spoils few programs.

In a template `<name>` is an expansion of that rule, `<one|other>` a choice, and `#` a number that is new for
each use of the template. `<name v# w#>` also lets the expansion read those variables, as `<variable>`.
"""

import re
import textwrap

_SLOT = re.compile(r"<([a-z_]+(?: [\w ]+)?|(?! )[^<>\n]*\|[^<>\n]*)>")
_WORD = re.compile(r"[A-Za-z_]\w*")


def templates(text):
    text = textwrap.dedent(text).strip()
    return [x.strip() for x in (text.split("\n\n") if "\n\n" in text else re.split(r" ; |\n", text))]


def words_in(source):
    return set(_WORD.findall(source))


class Grammar:
    """The feature "leaf" is always on, and is the only one below `deepest` nested expansions of a rule."""

    def __init__(self, rng, rules, features, deepest):
        self.rng, self.rules, self.features, self.deepest = rng, rules, ["leaf", *features], deepest
        self.serial, self.open_rules, self.variables = 0, [], []

    def expand(self, template):
        self.serial += 1
        lines = template.replace("#", str(self.serial)).splitlines()
        return "\n".join(_SLOT.sub(lambda slot, line=line: self._fill(slot[1], line), line) for line in lines)

    def _fill(self, slot, line):
        if "|" in slot:
            return self.rng.choice(slot.split("|"))
        name, *variables = slot.split()
        if name == "variable" and self.variables and self.rng.random() < 0.7:
            return self.rng.choice(self.variables)
        features = [feature for feature in self.features if feature in self.rules[name]]
        if self.open_rules.count(name) >= self.deepest.get(name, 1):
            features = ["leaf"]
        outer, self.variables = self.variables, self.variables + variables
        self.open_rules.append(name)
        text = self.expand(self.rng.choice(templates(self.rules[name][self.rng.choice(features)])))
        self.open_rules.pop()
        self.variables = outer
        return text.replace("\n", "\n" + " " * (len(line) - len(line.lstrip())))

    def definitions_for(self, source, definitions):
        """Those that the source needs, in the order of the table, in which each needs only earlier ones."""
        needed, chosen = words_in(source), []
        for name, text in reversed(definitions.items()):
            if name in needed:
                chosen.append(self.expand(self.rng.choice(textwrap.dedent(text).strip().split("\n\n"))))
                needed |= words_in(chosen[-1])
        return chosen[::-1]
