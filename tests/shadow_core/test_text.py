import json

import pytest

from shadow_core import ShadowlaneError
from shadow_core.text import read_text, unescaped


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_every_unicode_encoding_reads_the_same(tmp_path, mark, encoding):
    (tmp_path / "a").write_bytes(f"{mark}a: Größe\r\n".encode(encoding))
    assert read_text(tmp_path / "a") == "a: Größe\n"


@pytest.mark.parametrize("mark", [b"", b"\xef\xbb\xbf"])
def test_another_encoding_is_refused_with_its_line(tmp_path, mark):
    (tmp_path / "a").write_bytes(mark + "a\nb\nö\n".encode("cp1252"))
    with pytest.raises(ShadowlaneError, match="line 3: this is not UTF-8 text"):
        read_text(tmp_path / "a")


def test_json_inside_json_is_shown_with_its_characters():
    def nested(**options):
        return json.dumps({"result": json.dumps(["Köln 🙂"], **options)}, **options)

    assert unescaped(nested()) == nested(ensure_ascii=False)
    assert unescaped(r"C:\u00f6") == r"C:\u00f6"
