"""The checks of meaning that need no model."""

import pytest

from stealthrl.attacks.edits import EDITS
from stealthrl.meaning.alignment import claims
from stealthrl.meaning.prose import added_disguises, blemishes
from stealthrl.meaning.verdicts import rule_reasons
from stealthrl.records import Pair
from stealthrl.text import copy_rate, sentences, words

SOURCE = "The council of Leeds voted on Monday to build 40 new homes, which will open to families in the spring."
REWRITE = "On Monday, the Leeds council approved 40 new houses, and families can move into them in spring."
BRIDGE, TRAINS, PAINT = "The bridge opened in 1932.", "Freight trains cross it daily.", "Workers repaint its arches."


def faults(source, text):
    return {reason["kind"]: reason["words"] for reason in rule_reasons(Pair(source, text))}


def supports(source, text):
    return {claim.sentence: claim.support for claim in claims(Pair(" ".join(source), " ".join(text)))}


def test_merged_and_split_sentences_support_each_other():
    merged = "The bridge, which freight trains cross daily, opened in 1932."
    expected = {merged: (BRIDGE, TRAINS), BRIDGE: (merged,), TRAINS: (merged,)}
    assert supports([BRIDGE, TRAINS, PAINT], [merged, PAINT]) == expected
    assert supports([merged, PAINT], [BRIDGE, TRAINS, PAINT]) == expected


def test_a_sentence_is_found_wherever_it_moved_to():
    filler = [f"Pier number {n} stands in the river." for n in range(300)]
    moved = "In 1932 the bridge was opened."
    assert supports([BRIDGE, *filler], [*filler, moved]) == {moved: (BRIDGE,), BRIDGE: (moved,)}


def test_a_sentence_that_shares_no_word_takes_the_one_in_its_place():
    other = "Goods wagons pass over every morning."
    assert supports([BRIDGE, TRAINS, PAINT], [BRIDGE, other, PAINT])[other] == (TRAINS,)


def test_a_claim_of_a_long_document_is_as_short_as_one_of_a_passage():
    source = " ".join(f"Pier number {n} stands in the river." for n in range(2000))
    found = claims(Pair(source, source.replace("stands", "rests")))
    assert len(found) == 4000 and max(len(claim.context) for claim in found) == 4
    assert all(claim.support == (claim.sentence.replace("rests", "stands"),) for claim in found[:2000])


@pytest.mark.parametrize("between", ["\n- ", " and "])
def test_text_without_full_stops_is_read_in_pieces(between):
    items = [f"pier number {n} stands in the river" for n in range(400)]
    found = claims(Pair(between.join(items), " ".join(f"{each.capitalize()}." for each in items)))
    assert max(len(words(" ".join(claim.context))) for claim in found) < 500


def test_a_number_of_any_length_is_read():
    assert "number" in faults("It is 2.", f"It is 2 1{'000' * 1500}.")


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (SOURCE, REWRITE),
        ("It cost 1,500 dollars.", "It cost $1500."),
        ("There were twenty-five of them.", "There were 25."),
        ("It has 2 million users.", "Two million use it."),
        ("It took over 20 years.", "It took more than two decades."),
        ("There were two.", "Both were there."),
        ("One of them left.", "Somebody left."),
        ("It turns 3 times a second.", "It makes three turns each second."),
        ("She was born in Italy.", "She is Italian by birth."),
        ("He moved to the United States.", "He moved to the U.S."),
        ("It went to the Office for National Statistics.", "It went to the ONS."),
        ("We met Dr. Lee. Then Lee left.", "We met Lee. Then he left."),
        ("It may rain in May.", "Rain is possible in May."),
        ("They lived in Malm\u00f6.", "Their home was in Malmo."),
        ("The vrykolakas walks at night.", "At night the vrykolakas roams, though it mightn't."),
        ("Tip the milk into the glass.", "Pour the milk into the glass."),
        ("Use the *first* door.", "Take the *first* door."),
        ("Le chat dort sur la table de la cuisine.", "Le chat sommeille sur la table de la cuisine."),
        ("She was born in France in January.", "She is French, and was born in Jan."),
        ("They fear artificial intelligence on television.", "They fear AI on TV."),
        ("The reply was simple: no.", "The answer was simple: no."),
        ("THE ROAD IS SHUT TODAY.", "The road is closed today."),
        ("We left at 9:00.", "We left at 9."),
        ("They pulled with all their might.", "They pulled with all their strength."),
        ("It fell to -5 on days 3-4.", "On days 3 to 4 it fell to 5 below zero."),
        (
            "Zinc was tried. It cured. Iron was tried. It failed.",
            "Iron was tried. It failed. We tried zinc. It cured.",
        ),
        ("The mill opened. It grew fast. It closed.", "The mill opened. The mill grew fast. It closed."),
        ("Of the two, one is old.", "Of course, of the two one is old...\n"),
    ],
)
def test_the_same_facts_in_other_words_break_no_rule(source, text):
    assert faults(source, text) == {}


@pytest.mark.parametrize(
    ("source", "text", "kind", "at_fault"),
    [
        ("There were three.", "There were four.", "number", ["4", "3"]),
        ("It rose 2.5%.", "It rose 25%.", "number", ["25", "2.5"]),
        ("It has 2 million users.", "It has 2 billion users.", "number", ["2000000000", "2000000"]),
        ("It is 110 km long and wide.", "It is long and wide.", "number", ["110"]),
        ("It fell to -5 degrees.", "It fell to 5 degrees.", "number", ["-5"]),
        ("It cost $5.", "It cost £5.", "number", ["£", "$"]),
        ("We met Dr. Smith.", "We met Dr. Jones.", "name", ["Jones", "Smith"]),
        ("It has over 100 rooms across the site.", "It has 100 rooms across the site.", "bound", ["over"]),
        (
            "Zinc was tried. It cured. Iron was tried. It failed.",
            "Zinc was tried. It failed. Iron was tried. It cured.",
            "pronoun",
            ["It"],
        ),
        ("Tom came. He resigned. Bill took over.", "Tom came. Bill took over. He resigned.", "pronoun", ["He"]),
        ("Ford came. That raised pay. Fiat left.", "Ford came. Fiat left. That raised pay.", "pronoun", ["That"]),
        (BRIDGE, f"Here you go: {BRIDGE}", "no prose", ["Here you go:"]),
        (BRIDGE, f"Rewritten: {BRIDGE}", "no prose", ["Rewritten:"]),
        (BRIDGE, f"{BRIDGE} ---", "no prose", ["---"]),
        (f"{BRIDGE} It is safe.", BRIDGE + " It is safe." * 3, "repetition", []),
        ("We met Johnson there.", "We met Johnston there.", "name", ["Johnston", "Johnson"]),
        ("We met Maria there.", "We met Mario there.", "name", ["Mario", "Maria"]),
        ("Over 60 people came.", "Nearly 60 people came.", "bound", ["Nearly", "Over"]),
        ("About sixty people came.", "Sixty people came.", "bound", ["About"]),
        ("The mill might not reopen.", "The mill will not reopen.", "certainty", ["might"]),
        ("Kim posted it on his page.", "Kim put it on her page.", "gender", ["her", "his"]),
        ("The gases expand in the heat.", "The gases plurge in the heat.", "unknown word", ["plurge"]),
        ("Okonedo won the race.", "Okenado won the race.", "unknown word", ["okenado"]),
        ("They get the letter.", "They recieve the letter.", "unknown word", ["recieve"]),
        ("They pay less than that.", "They pay moins than that.", "language", ["moins"]),
        (
            "\u732b\u5728\u53a8\u623f\u7684\u684c\u5b50\u4e0a\u7761\u89c9\uff0c\u72d7\u5728\u95e8\u53e3\u7b49\u7740\u4e3b\u4eba\u56de\u5bb6\u3002",
            "The cat sleeps and the dog waits.",
            "language",
            [],
        ),
        (f"{BRIDGE} {TRAINS}", f"{BRIDGE} </sent> {TRAINS} </sent>", "no prose", ["</sent>"]),
        (BRIDGE, f"**{BRIDGE}**", "no prose", ["*"]),
        (BRIDGE, f"Here is the new version: {BRIDGE}", "no prose", ["Here is the new version:"]),
        (BRIDGE, f"{BRIDGE} Let me know if that works.", "no prose", ["Let me know if"]),
        (BRIDGE, BRIDGE.replace("bridge", "bri\u200bdge"), "disguise", ["\u200b"]),
        (f"{BRIDGE} {TRAINS}", f"{BRIDGE}\u2009{TRAINS}", "disguise", ["\u2009"]),
        (f"{BRIDGE} {TRAINS}", f"{BRIDGE} {TRAINS} {TRAINS}", "repetition", []),
    ],
)
def test_a_broken_rule_names_its_kind_and_its_words(source, text, kind, at_fault):
    assert faults(source, text)[kind] == at_fault


def test_a_number_must_stay_near_its_sentence():
    between = "Nobody knew why. Some guessed. Others did not care. Years went by."
    assert "number" in faults(f"Ann has 3 cats. {between} Bo has 5 dogs.", f"Ann has 5 cats. {between} Bo has 3 dogs.")


@pytest.mark.parametrize(
    ("blemish", "text"),
    [
        ("chat", f"{REWRITE} That is my paraphrase."),
        ("line break", REWRITE.replace(", and", ",\nand")),
        ("quoted whole", f'"{REWRITE}"'),
        ("stray space", REWRITE.replace(",", " ,")),
        ("missing space", REWRITE.replace(", ", ",")),
        ("heaped punctuation", f"{REWRITE}.."),
        ("doubled word", REWRITE.replace("the", "the the", 1)),
        ("unfinished", REWRITE[:-1]),
        ("small first letter", REWRITE.lower()),
        ("capitals", REWRITE.replace("houses", "HOUSES")),
    ],
)
def test_a_blemish_counts_unless_the_source_has_it(blemish, text):
    assert blemish in blemishes(SOURCE, text)
    assert blemishes(text, text) == blemishes(SOURCE, REWRITE) == []


@pytest.mark.parametrize(
    "text",
    [
        "a c\u0430t",  # Cyrillic
        "\u0430 cat",
        "a \u03bfwl",  # Greek
        "a \uff43at",  # Full width
        "a \U0001d41cat",  # Mathematical
        "a b\u0131rd",  # Dotless
        "a do\u0261",  # Phonetic
        "\uff11 cat",
        *(f"a{char}cat" for char in "\u200b\u200d\u00ad\u2060\ufe0f\u3164\u202e\u00a0\u2009\U000e0041\x00"),
    ],
)
def test_look_alike_and_invisible_characters_are_a_disguise(text):
    assert added_disguises("a cat", text)
    assert not added_disguises(text, text)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (
            "a cafe in Malmo",
            "\u201cA caf\u00e9\u201d \u2014 in Malm\u00f6\u2026\n\tat 5\u00b0, on 4 m\u00b2, for \u20ac2",
        ),
        ("\u043a\u043e\u0442", "\u0441\u043e\u0431\u0430\u043a\u0430"),
        ("10 \u00b5m of \u03b2-carotene", "\u03b2-carotene, 10 \u00b5m"),
    ],
)
def test_ordinary_writing_is_none(source, text):
    assert not added_disguises(source, text)


def test_homoglyphs_swap_their_share_and_are_found():
    text = EDITS["homoglyph"]("a" * 50 + " blunt", share=0.1, seed=1)
    assert (text.count("\u0430"), text[-6:]) == (5, " blunt") and added_disguises("a" * 50 + " blunt", text)


def test_sentences_and_copying():
    assert sentences("Dr. Lee paid $3.50 for it. Was that much?\n\n- \n") == [
        "Dr. Lee paid $3.50 for it.",
        "Was that much?",
    ]
    assert copy_rate("One two three four.", "one, TWO three five") == 0.5
    assert copy_rate("One two three.", "one two") is None
