import re

from hostd_studio.assets import STATIC

APP = STATIC / "app"


def test_every_text_has_its_chinese_with_the_same_placeholders():
    source = "".join(file.read_text() for file in APP.rglob("*.js"))
    english = set(re.findall(r'\bt\(\s*"([^"]+)"', source))
    pairs = re.findall(r'(?:"(.+?)"|(\w+)):\s+"(.+)",', (APP / "core" / "zh.js").read_text())
    chinese = {quoted or bare: text for quoted, bare, text in pairs}
    assert english == set(chinese)
    for text, translation in chinese.items():
        assert set(re.findall(r"{\w+}", text)) == set(re.findall(r"{\w+}", translation))
