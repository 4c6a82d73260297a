"""Finds where each value stands in a shell command, and so how to refer to it there.

No value ever enters a script's text: its place is taken by a reference to a shell variable. The
lexer only chooses the quotes that keep the reference in one piece, and refuses the places where
the shell would ignore it or evaluate what it holds. It reads POSIX sh, and what bash adds to it.
"""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

import loopkit
from loopkit._builtin.shell.findings import NAME, Findings, Word, unquote
from loopkit._builtin.shell.hazards import IN_ARITHMETIC, VALUE, names_in, refusal

# What takes a value's place, with @ for the name of its variable.
_BARE = '"${@}"'
_IN_DOUBLE_QUOTES = "${@}"
_IN_SINGLE_QUOTES = f"'{_BARE}'"
_IN_COMMENT = ""

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*")
_OPERATOR = re.compile(r";;&?|;&|&&|\|[|&]|[\n;&|()]")
_REDIRECTION = re.compile(r"[0-9]*(?![<>]\()(<<<|<<-?|[<>]&|&?>>|&>|<>|>\||[<>])")
_ORDINARY = re.compile(r"[^\0\\$`'\" \t\n;&|<>()\[\]}]+|.", re.DOTALL)
_REST_OF_LINE = re.compile(r"[^\n]*")
_LINE = re.compile(r"[^\n]*\n?")
_CONTINUED_LINE = re.compile(r"(?:[^\\\n]|\\.?)*\n?", re.DOTALL)
_SINGLE_QUOTED = re.compile(r"([^']*)'?")
_DOLLAR_QUOTED = re.compile(r"'((?:[^'\\]|\\.)*)'?", re.DOTALL)
_BACKQUOTED = re.compile(r"((?:[^`\\]|\\.)*)`?", re.DOTALL)
_PARAMETER = re.compile(rf"({NAME})|[0-9@*#?$!-]")
_BRACED = re.compile(rf"\{{#?({NAME})|\{{(?:[0-9]+|[@*#?$!-])?")
_MODIFIER = re.compile(r":?[-=?+]|##?|%%?")
_RANGE = re.compile(r"(?:^|[^$])\{(?:\0\.\.[\w\0]+|\w+\.\.\0)(?:\.\.[\w\0]+)?\}")

_WORD_ENDS = " \t\n;&|<>()"
_OPENERS = {"!", "{", "if", "then", "elif", "else", "while", "until", "do", "time"}
_BLOCK_WORDS = {"then", "elif", "else", "fi", "do", "done", "esac", "}"}


def lex(text: str) -> Findings:
    """Read a command with `VALUE` for each value. Raise `ActionError` if one cannot stand there.

    Broken syntax is left for the shell to report.
    """
    found = Findings(text)
    try:
        _Lexer(text, found).commands()
    except RecursionError:
        raise loopkit.ActionError(
            "the command is nested too deeply. Move it into a script file.", retry=False
        ) from None
    return found


class _HereDocument(NamedTuple):
    delimiter: str
    quoted: bool
    indented: bool


class _Lexer:
    """Each method reads one construct, from just after its opening to just after its end."""

    def __init__(self, text: str, found: Findings) -> None:
        self._text = text
        self._at = 0
        self._found = found

    def commands(self, *, nested: bool = False) -> None:
        """Read to the end of the text, or to the `)` that closes a `nested` list of commands."""
        words: list[Word] = []
        unclosed: list[str] = []  # Each is "(", "[[", or a case's "pattern" or "branch".
        previous: Word | str = ""
        list_start = self._at
        for token in self._tokens():
            inside = unclosed[-1] if unclosed else None
            if inside not in ("pattern", "[["):
                self._note_flow(previous, token, None if nested or unclosed else list_start)
            list_start = self._at
            if token != "\n" or previous not in ("", "&&", "||", "|", "|&"):
                previous = token
            if inside == "pattern":  # Its `)` closes nothing, and its words are no command.
                if token == ")":
                    unclosed[-1] = "branch"
                elif token == Word("esac", False):
                    unclosed.pop()
            elif isinstance(token, Word):
                if words or token.text not in _OPENERS:
                    words.append(token)
                if len(words) == 3 and (words[0].text, token.text) == ("case", "in"):
                    unclosed.append("pattern")
                    words = []
                elif len(words) == 2 and words[0].text == "function":
                    words = []
                elif len(words) == 1 and token.text == "[[":
                    unclosed.append("[[")
                elif (inside, token.text) == ("[[", "]]") or (
                    (inside, token.text, len(words)) == ("branch", "esac", 1)
                ):
                    unclosed.pop()
            elif inside != "[[":
                self._found.note_command(words)
                words = []
                if token == "(":
                    unclosed.append("(")
                elif token == ")" and inside == "(":
                    unclosed.pop()
                elif token == ")" and nested:
                    return
                elif token.startswith((";;", ";&")) and inside == "branch":
                    unclosed[-1] = "pattern"
        self._found.note_command(words)

    def _note_flow(self, previous: Word | str, token: Word | str, start: int | None) -> None:
        """`start` is where the token before this one ended, or None inside brackets or a case."""
        found = self._found
        found.has_pipe |= token in ("|", "|&")
        if previous in ("\n", ";", "&") and (isinstance(token, Word) or token in ("(", "((")):
            found.has_sequence = True
            if self._text is found.text:  # Backquotes and here-documents are read from a copy.
                is_in_block = isinstance(token, Word) and token.text in _BLOCK_WORDS
                found.last_list = None if is_in_block else start

    def _tokens(self) -> Iterator[Word | str]:
        """Yield words and operators. Comments, redirections and here-documents are settled here."""
        documents: list[_HereDocument] = []
        while self._take(_BLANKS) and self._at < len(self._text):
            if self._skip("#"):
                self._place(_IN_COMMENT, self._take_text(_REST_OF_LINE))
            elif self._skip("(("):
                self._arithmetic("(", ")", depth=2)
                yield "(("
            elif redirection := self._take(_REDIRECTION):
                documents += self._redirection(redirection[1])
            elif operator := self._take(_OPERATOR):
                if operator[0] == "\n":
                    for document in documents:
                        self._here_document(document)
                    documents.clear()
                yield operator[0]
            else:
                yield self._word()

    def _redirection(self, operator: str) -> list[_HereDocument]:
        self._take(_BLANKS)
        target = self._word()
        if operator.endswith("&") and target.has_value:  # bash expands this word twice.
            raise refusal(f"after {operator}. For a file, write > {{{{ file }}}} 2>&1")
        if operator not in ("<<", "<<-"):
            return []
        if VALUE in target.text:
            raise refusal("as the delimiter of a here-document. Write a fixed word, as in <<EOF")
        delimiter = unquote(target.text)
        return [_HereDocument(delimiter, delimiter != target.text, operator == "<<-")]

    def _here_document(self, document: _HereDocument) -> None:
        lines = []
        while line := self._take_text(_LINE if document.quoted else _CONTINUED_LINE):
            if line.lstrip("\t" if document.indented else "").rstrip("\n") == document.delimiter:
                break
            lines.append(line)
        body = "".join(lines)
        if not document.quoted:
            _Lexer(body, self._found)._quoted(ends="")
        elif VALUE in body:
            raise refusal(
                "in a quoted here-document, where the shell fills nothing in. Write "
                f"<<{document.delimiter} without quotes, or pass the text as 'stdin'"
            )

    def _word(self, ends: str = _WORD_ENDS) -> Word:
        start, first, has_value = self._at, len(self._found.references), False
        if self._skip("<(") or self._skip(">("):
            self.commands(nested=True)
        while self._before(ends):
            if self._skip("'"):
                has_value |= self._place(_IN_SINGLE_QUOTES, self._take_text(_SINGLE_QUOTED))
            elif self._skip('"'):
                has_value |= self._quoted(ends='"')
            else:
                has_value |= self._piece(quoted=False)
        if self._text.endswith("=", start, self._at) and self._skip("("):
            has_value |= self._array()
        text = self._text[start : self._at]
        if has_value and ends == _WORD_ENDS:
            self._found.words.append((unquote(text), first))
            if _RANGE.search(text) and text == unquote(text):
                raise refusal("in {1..9}, which bash reads before it. Write $(seq 1 {{ n }})")
        return Word(text, has_value)

    def _array(self) -> bool:
        tokens = takewhile(lambda token: token != ")", self._tokens())
        words = [token for token in tokens if isinstance(token, Word)]
        has_value = any(word.has_value for word in words)
        for word in words:
            if word.text.startswith("["):
                self._found.evaluated |= names_in(word.text.partition("]=")[0])
        if has_value and any(word.text.startswith("[") for word in words):
            raise refusal("in an array with [subscripts]. Set each as a[1]={{ name }}")
        return has_value

    def _quoted(self, ends: str) -> bool:
        """Read text in which only `$`, backquotes and backslashes are special."""
        has_value = False
        while self._before(ends):
            if ends == "}" and self._skip('"'):
                has_value |= self._quoted(ends='"')
            else:
                has_value |= self._piece(quoted=True)
        self._skip(ends)
        return has_value

    def _piece(self, *, quoted: bool) -> bool:
        """Read a value, an escape, an expansion or plain text, and say if it holds a value."""
        if self._skip(VALUE):
            return self._place(_IN_DOUBLE_QUOTES if quoted else _BARE, VALUE)
        if self._skip("$"):
            return self._expansion(quoted=quoted)
        if self._skip("\\"):
            if self._skip(VALUE):
                raise refusal("right after a backslash. Write \\\\ for a backslash itself")
            self._at += 1
        elif self._skip("`"):
            escape = r'\\([$`\\"])' if quoted else r"\\([$`\\])"
            _Lexer(re.sub(escape, r"\1", self._take_text(_BACKQUOTED)), self._found).commands()
        else:
            self._take(_ORDINARY)
        return False

    def _expansion(self, *, quoted: bool) -> bool:
        while self._skip("\\\n"):
            pass
        if self._skip(VALUE):
            raise refusal("right after $. Write {{ name }} alone, or \\$ for a dollar sign")
        if self._skip("(("):
            self._arithmetic("(", ")", depth=2)
        elif self._skip("["):
            self._arithmetic("[", "]", depth=1)
        elif self._skip("("):
            self.commands(nested=True)
        elif braced := self._take(_BRACED):
            return self._braces(braced[1], quoted=quoted)
        elif parameter := self._take(_PARAMETER):
            self._found.unbraced.update(filter(None, [parameter[1]]))
        elif not quoted:
            string = self._take_text(_DOLLAR_QUOTED)
            # Only some shells know $'…', so they disagree on whether \' ends it.
            if VALUE in string or ("\\'" in string and self._text.find(VALUE, self._at) >= 0):
                raise refusal("in or after $'…', which shells read differently. Use printf")
        return False

    def _braces(self, name: str | None, *, quoted: bool) -> bool:
        modifier, start = self._take_text(_MODIFIER), self._at
        if name:
            self._found.braced.add(name)
        if name and modifier.endswith("="):
            self._found.filled.add(name)
        if quoted and not modifier.startswith(("#", "%")):
            has_value = self._quoted(ends="}")
        else:  # Outer quotes do not reach into a pattern.
            has_value = self._word(ends="}").has_value
            self._skip("}")
        rest = self._text[start : self._at]
        is_indirect = self._text.endswith("{!", 0, start) and "[@]" not in rest
        if not modifier and (is_indirect or rest.startswith(("[", ":"))):
            self._found.evaluated |= names_in(rest)
        if has_value and not modifier:
            raise refusal(
                "in this part of ${…}. Work on the text inside the double braces, as in "
                "{{ name[:3] }} or {{ name | replace('a', 'b') }}"
            )
        if has_value and modifier.endswith("=") and not quoted:
            raise refusal("in a bare ${name=…}, which would split it. Put double quotes round it")
        return has_value

    def _arithmetic(self, opening: str, closing: str, depth: int) -> None:
        start = self._at
        while depth and self._at < len(self._text):
            if self._skip(opening):
                depth += 1
            elif self._skip(closing):
                depth -= 1
            elif self._piece(quoted=True):
                raise refusal(IN_ARITHMETIC)
        self._found.evaluated |= names_in(self._text[start : self._at])

    def _place(self, reference: str, text: str) -> bool:
        self._found.references += [reference] * text.count(VALUE)
        return VALUE in text

    def _before(self, ends: str) -> bool:
        return self._at < len(self._text) and self._text[self._at] not in ends

    def _skip(self, expected: str) -> bool:
        if found := self._text.startswith(expected, self._at):
            self._at += len(expected)
        return found

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self._at):
            self._at = match.end()
        return match

    def _take_text(self, pattern: re.Pattern[str]) -> str:
        """Read past a match, and return its first group, or else all of it."""
        match = self._take(pattern)
        return match[pattern.groups] if match else ""
