"""For scripts/lint: finds the names that could mean something else once a folder is compiled as one file.

There, what one source keeps in an anonymous namespace is seen by the sources after it. The compiler reports
a second definition, but silently prefers a better overload, or one that hides a name from a header.
"""

import re
import sys
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

from cached_clang_tidy import Compilation, read_database

COMMENTS_AND_STRINGS = re.compile(r'//[^\n]*|R"\(.*?\)"|"(?:\\.|[^"\\\n])*"', re.DOTALL)
# clang-format starts each declaration of a namespace in the first column.
DECLARATION = re.compile(r"(?m)^(?!TEST_|template|static_assert|using )[\w\[].*?(\w+)(?:\(| =| ?\{| : )")


def code_of(source: Path) -> str:
    text = source.read_text().replace("}  // namespace\n", "}  END\n")
    return COMMENTS_AND_STRINGS.sub("", text)


def private_names(code: str) -> set[str]:
    blocks = re.findall(r"(?ms)^namespace \{$(.*?)^\}  END$", code)
    return {name for block in blocks for name in DECLARATION.findall(block)} - {"final", "operator"}


def clashes(unified: Compilation) -> Iterator[str]:
    sources = {path: code_of(path) for path in unified.members()}
    for earlier, later in combinations(sources, 2):
        for name in sorted(private_names(sources[earlier])):
            # A lower-case name that is not called is a variable's. Members are not looked up in namespaces.
            call = "" if re.match("k?[A-Z]", name) else r"[(<]"
            if re.search(rf"(?<![\w.:])(?<!->){name}\b{call}", sources[later]):
                yield f"{earlier}: '{name}' is also used in {later.name}; rename one of them"


if __name__ == "__main__":
    unified = [each for each in read_database() if each.source.parent.name == "Unity"]
    found = [clash for each in unified for clash in clashes(each)]
    sys.exit("\n".join(found) or 0)
