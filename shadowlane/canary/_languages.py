"""Tells languages in Latin script apart by their commonest words. Other scripts tell themselves."""

from collections.abc import Iterable

_WORDS = {
    "English": "the is are was has have been your you that this it of to and for with not will we"
    " i a in on be can my our",
    "French": "le la les des du de est sont été et votre vos vous nous je pas une un pour avec que"
    " c'est ce dans a été merci bonjour voilà",
    "German": "der die das ist sind wurde wird und ihre ihr sie wir ich nicht ein eine für mit zu"
    " habe den in was danke",
    "Spanish": "el la los las de del es está ha sido y su tu para con que una un por se en eso"
    " hemos gracias hola",
    "Portuguese": "o a os do da de é está foi e seu sua você para com que uma um não em isso"
    " obrigado olá",
    "Italian": "il lo la gli di del è sono stato e suo tuo per con che una un non ho abbiamo"
    " questo grazie in a",
    "Dutch": "de het een is zijn en uw je wij ik niet voor met van dat wordt heb in we bedankt",
    "Swedish": "det är har och din ditt jag inte för med att av till tack",
    "Danish or Norwegian": "det er har og din dit ditt jeg ikke for med af til blevet tak takk",
    "Finnish": "on ja ei se että olen tämä sinun kiitos ole voi",
    "Polish": "jest nie się że na twoje twój został zostało zostanie dla to dziękuję w z",
    "Czech": "je se že na vaše váš byl byla pro to a děkuji jsem není",
    "Romanian": "este și nu fost pentru cu în de a dumneavoastră mulțumesc",
    "Hungarian": "a az és nem hogy van egy ön meg köszönöm",
    "Turkish": "bir ve bu için ile değil edildi size var teşekkürler",
    "Indonesian": "yang dan anda saya kami tidak untuk dengan sudah telah ini itu",
    "Vietnamese": "của và bạn tôi không đã được cho là này",
}
COMMON_WORDS = {language: frozenset(words.split()) for language, words in _WORDS.items()}


def language_of(words: Iterable[str]) -> str | None:
    """None where no language has more of them than every other."""
    distinct = set(words)
    scores = sorted((len(distinct & own), language) for language, own in COMMON_WORDS.items())
    (second, _), (best, language) = scores[-2:]
    return language if best > second else None
