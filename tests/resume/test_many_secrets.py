import re

from hypothesis import given
from hypothesis import strategies as st

from loopkit._store.text_set import TextSet, spans_of

WORDS = st.text("ab", min_size=1, max_size=7)


@given(st.sets(WORDS, min_size=1), st.text("abc", max_size=30), st.booleans())
def test_many_texts_are_found_as_a_few_are(words, text, are_many):
    texts = TextSet()
    for word in [*words, *map(str, range(400 * are_many))]:
        texts.add(word)
    assert (found := texts.find_in(text)) == {it for it in words if it in text}
    pattern = "|".join(sorted(words, key=len, reverse=True))
    assert [*spans_of(found, text)] == [it.span() for it in re.finditer(pattern, text)]


async def test_a_counted_number_in_a_secret_is_no_secret_itself(project):
    project.write(
        "c.yaml", "vars: {token: {secret: true}}\nsteps: [{params: {output__ref: token}}]"
    )
    await project.run("""
        steps:
          - {action: loop.range, params: {start: 0, end: 1, pipeline: c, set: "token=t-{{ item }}"}}
          - params: {output: 10}
    """)
    assert project.printed == ["***", "***", "10"]
