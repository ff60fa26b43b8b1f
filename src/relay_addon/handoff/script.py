"""Finds the tool calls in the JavaScript that Codex's `exec` tool runs, without running it.

It follows literals, variables, templates, loops over lists and small functions. Any other value
is None. Work is metered, so that a loop or a doubling string cannot outgrow the script's length.
"""

import re
from contextlib import suppress
from typing import NamedTuple

_TOKEN = re.compile(
    r"""//[^\n]*+ | /\*(?:[^*]|\*(?!/))*+(?:\*/)?
      | "(?:[^"\\\n]++|\\.)*+"? | '(?:[^'\\\n]++|\\.)*+'?
      | `(?:[^`\\$]++|\\.|\$\{[^{}]*+\}|\$)*+`?
      | (?<=[(,=])[ ]?/(?!\*)(?:[^/\\\n]|\\.){1,200}+/
      | [\w$]++ | => | [=!<>]=++ | \S""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(r"\\(u\{[0-9a-fA-F]{1,5}\}|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.DOTALL)
_TEMPLATE_PART = re.compile(r"\$\{([^{}]*+)\}|((?:[^\\$]++|\\.)++|.)", re.DOTALL)
_LETTERS = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "v": "\v", "0": "\0", "\n": ""}
_OPENERS = ("(", "[", "{")
_CLOSERS = (")", "]", "}")
_MAX_DEPTH = 40


class ToolCall(NamedTuple):
    name: str
    argument: object


class _Function(NamedTuple):
    parameters: range
    body: range


class _TooMuchWork(Exception):
    pass


def find_tool_calls(source: str) -> list[ToolCall]:
    """The `tools.NAME(argument)` calls of a script, in the order they are made."""
    script = _Script(source, {}, _Meter(20 * len(source) + 2000))
    with suppress(_TooMuchWork):
        script.run(range(len(script.tokens)), 0)
    return script.calls


class _Meter:
    def __init__(self, left: int) -> None:
        self.left = left

    def spend(self, work: int, depth: int = 0) -> None:
        self.left -= work
        if self.left < 0 or depth > _MAX_DEPTH:
            raise _TooMuchWork


class _Script:
    def __init__(self, source: str, names: dict[str, object], meter: _Meter) -> None:
        self.tokens = [t for t in _TOKEN.findall(source) if not t.startswith(("//", "/*"))]
        self.names = names
        self.meter = meter
        self.calls: list[ToolCall] = []
        self.closers: dict[int, int] = {}
        opened: list[int] = []
        for index, token in enumerate(self.tokens):
            if token in _OPENERS:
                opened.append(index)
            elif token in _CLOSERS and opened:
                self.closers[opened.pop()] = index

    def at(self, index: int) -> str:
        return self.tokens[index] if index < len(self.tokens) else ""

    def inside(self, opener: int) -> range:
        return range(opener + 1, self.closers.get(opener, len(self.tokens)))

    def after(self, index: int) -> int:
        """The index after one token, or after the whole of the bracket that it opens."""
        return self.inside(index).stop + 1 if self.at(index) in _OPENERS else index + 1

    def split(self, span: range) -> list[range]:
        pieces, start, index = [], span.start, span.start
        while index < span.stop:
            self.meter.spend(1)
            if self.at(index) == ",":
                pieces.append(range(start, index))
                start = index + 1
            index = self.after(index)
        return [piece for piece in (*pieces, range(start, span.stop)) if piece]

    def body(self, start: int) -> range:
        if self.at(start) == "{":
            return range(start, self.after(start))
        end = start
        while self.at(end) not in ("", ",", ";", "const", "let", *_CLOSERS):
            self.meter.spend(1)
            end = self.after(end)
        return range(start, end)

    def run(self, span: range, depth: int) -> None:
        index = span.start
        while index < min(span.stop, len(self.tokens)):
            self.meter.spend(1, depth)
            index = self.statement(index, depth + 1)

    def statement(self, index: int, depth: int) -> int:
        match self.tokens[index : index + 4]:
            case ["for", "(", "const" | "let" | "var", _] if self.at(self.after(index + 3)) == "of":
                items, _ = self.expression(self.after(index + 3) + 1, depth)
                loop = _Function(range(index + 3, index + 4), self.body(self.after(index + 1)))
                self.repeat(loop, items, depth)
                return loop.body.stop
            case ["function", name, "(", _]:
                body = self.body(self.after(index + 2))
                self.names[name] = _Function(self.inside(index + 2), body)
                return body.stop
            case [name, "=", *_]:
                self.names[name], index = self.expression(index + 2, depth)
                return index
            case [name, "+", "=", _]:
                value, index = self.expression(index + 3, depth)
                self.names[name] = self.join([self.names.get(name), value])
                return index
            case ["{" | "async", *_]:
                return index + 1
        return self.expression(index, depth)[1]

    def expression(self, index: int, depth: int) -> tuple[object, int]:
        value, index = self.operand(index, depth + 1)
        terms = [value]
        while self.at(index) == "+":
            value, index = self.operand(index + 1, depth + 1)
            terms.append(value)
        return self.join(terms) if len(terms) > 1 else value, index

    def operand(self, index: int, depth: int) -> tuple[object, int]:
        if self.at(index) in ("await", "async"):
            index += 1
        token, end = self.at(index), self.after(index)
        self.meter.spend(len(token) + 1, depth)
        value: object = None
        if self.at(end) == "=>":
            body = self.body(end + 1)
            parameters = self.inside(index) if token == "(" else range(index, end)
            return _Function(parameters, body), body.stop
        if token == "tools" and self.at(end) == "." and self.at(end + 2) == "(":
            arguments = self.values(end + 2, depth)
            self.record(ToolCall(self.at(end + 1), arguments[0] if arguments else None))
            end = self.after(end + 2)
        elif token == "String" and self.at(end + 1) == "raw":
            value, end = self.template(self.at(end + 2), depth, raw=True), end + 3
        elif token.startswith("`"):
            value = self.template(token, depth, raw=False)
        elif token.startswith(("'", '"')):
            value = _unescape(token[1:-1])
        elif token == "[":
            value = self.values(index, depth)
        elif token == "(":
            value = next(iter(self.values(index, depth)), None)
        elif token == "{":
            value = self.fields(index, depth)
        else:
            value = token if token.isdecimal() else self.names.get(token)
        return self.chain(value, end, depth)

    def chain(self, value: object, index: int, depth: int) -> tuple[object, int]:
        """Follows `.field`, `.method(…)` and `(…)` after a value."""
        while self.at(index) in (".", "("):
            self.meter.spend(1)
            name = ""
            if self.at(index) == ".":
                name, index = self.at(index + 1), index + 2
                if self.at(index) != "(":
                    value = value.get(name) if isinstance(value, dict) else None
                    continue
            arguments, index = self.values(index, depth), self.after(index)
            result: object = None
            match value, name, arguments:
                case _Function() as function, "", _:
                    self.call(function, arguments, depth)
                case _, "map" | "forEach" | "flatMap" | "then", [_Function() as function]:
                    self.repeat(function, value, depth)
                case list(items), "join", [str(separator)]:
                    result = self.join(items, separator)
                case str(text), "trim" | "trimStart" | "trimEnd", []:
                    result = text
                case str(text), "replace" | "replaceAll", _ if text.startswith("*** Begin Patch"):
                    result = text
            value = result
        return value, index

    def values(self, opener: int, depth: int) -> list[object]:
        return [self.whole(piece, depth) for piece in self.split(self.inside(opener))]

    def whole(self, span: range, depth: int) -> object:
        """The value of a span. If it is more than one expression, only its calls count."""
        value, end = self.expression(span.start, depth)
        self.run(range(end, span.stop), depth)
        return value if end >= span.stop else None

    def fields(self, opener: int, depth: int) -> dict[str, object]:
        fields: dict[str, object] = {}
        for piece in self.split(self.inside(opener)):
            self.meter.spend(len(self.at(piece.start)))
            key = self.at(piece.start).strip("'\"")
            if self.at(piece.start + 1) == ":":
                fields[key] = self.whole(piece[2:], depth)
            elif key != ".":
                fields[key] = self.whole(piece, depth)
            elif isinstance(spread := self.whole(piece[3:], depth), dict):
                self.meter.spend(len(spread))
                fields.update(spread)
        return fields

    def template(self, token: str, depth: int, *, raw: bool) -> str:
        self.meter.spend(len(token))
        parts: list[object] = []
        for code, text in _TEMPLATE_PART.findall(token[1:-1]):
            if code:
                inner = _Script(code, self.names, self.meter)
                value = inner.whole(range(len(inner.tokens)), depth)
                parts.append(value if isinstance(value, str) else f"${{{code}}}")
            else:
                parts.append(text if raw else _unescape(text))
        return self.join(parts)

    def join(self, parts: list[object], separator: str = "") -> str:
        texts = [part if isinstance(part, str) else "${…}" for part in parts]
        self.meter.spend(sum(len(text) + len(separator) + 1 for text in texts))
        return separator.join(texts)

    def record(self, call: ToolCall) -> None:
        # Whoever reads the calls reads each argument whole, however often it is reused.
        self.weigh(call.argument, 0)
        self.calls.append(call)

    def weigh(self, value: object, depth: int) -> None:
        self.meter.spend(len(value) + 1 if isinstance(value, str) else 1, depth)
        if isinstance(value, dict | list):
            for part in value.values() if isinstance(value, dict) else value:
                self.weigh(part, depth + 1)

    def repeat(self, function: _Function, items: object, depth: int) -> None:
        for item in items if isinstance(items, list) else [None]:
            self.call(function, [item], depth)

    def call(self, function: _Function, arguments: list[object], depth: int) -> None:
        self.bind(function.parameters, arguments, depth)
        self.run(function.body, depth)

    def bind(self, patterns: range, values: object, depth: int) -> None:
        self.meter.spend(1, depth)
        for position, piece in enumerate(self.split(patterns)):
            name, value = self.at(piece.start), None
            if isinstance(values, dict):
                value = values.get(name)
            elif isinstance(values, list) and position < len(values):
                value = values[position]
            if name in _OPENERS:
                self.bind(self.inside(piece.start), value, depth + 1)
            else:
                self.names[name] = value


def _unescape(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code = escape[1]
        return chr(int(code[1:].strip("{}"), 16)) if len(code) > 1 else _LETTERS.get(code, code)

    # JavaScript spells a character outside the basic plane as two escapes.
    units = _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass")
    return units.decode("utf-16", "replace")
