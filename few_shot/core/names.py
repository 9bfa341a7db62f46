"""From the label of a class to the sentence that a text tower reads."""

import re
import unicodedata
from typing import Any

_WORD = re.compile("[a-z\u00df-\u024f]{2,}")
_HAN, _KANA = re.compile("[\u3400-\u9fff]"), re.compile("[\u3040-\u30ff]")
_ANY_WORD = re.compile(rf"\D{{2,}}|.*{_HAN.pattern}.*")
_PLACEHOLDER = re.compile(
    "class(es)?|cls|category|label|type|kind|group|cluster|set|folder|item|object|sample|id|no|"
    "sku|new|untitled|copy|others?|misc|rest|unknown|"
    r"(类别|分类|类型|类|标签|样本|组|新建文件夹|未命名|其他|其它|未知|第.{1,3}[类组])\d*"
)


def as_words(label: Any, any_script: bool = False) -> str:
    """ "004.Sweet_Pea" -> "sweet pea"; but "class_3" -> "", since it describes nothing."""
    name = unicodedata.normalize("NFKC", label) if isinstance(label, str) else ""
    kept = "".join(x if x.isalnum() or unicodedata.category(x)[0] == "M" else " " for x in name)
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]|\d)", " ", kept)
    words = re.sub(r"^(\d+|n\d{8}) ", "", spaced.strip()).lower().split()
    word = _ANY_WORD if any_script else _WORD
    telling = any(word.fullmatch(each) and not _PLACEHOLDER.fullmatch(each) for each in words)
    return " ".join(words) if telling else ""


def prompt_for(words: str) -> str:
    is_chinese = _HAN.search(words) and not _KANA.search(words)
    return f"一张{words}的照片。" if is_chinese else f"a photo of {words}."
