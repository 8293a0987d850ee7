"""Which columns are sensitive, going by their names."""

import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

_LONGEST_NAME = 63  # bytes, to which PostgreSQL cuts any name
_LONGEST_LABEL = 20  # Chinese characters
_MOST_WORDS_IN_LABEL = 4

# Anywhere in a name, however its words are joined.
_STEMS = re.compile(
    r"pass(word|wd|phrase|code|port|hash)|secret(?!ar)|token(?!iz)|credential|authenticationstring"
    r"|(api|access|private|auth|session|encryption|signing|app|activation|licen[cs]e)key|keyhash|sessiondata"
    r"|(recovery|backup|security|verification|verify|sms|auth|authorization|reset|mfa)code|connectionstring"
    r"|(?<!micro)(?<!head)(?<!ear)(?<!^i)phone(?!tic|me)|(?<!auto)mobile|socialsecurity|licen[cs]e(no|num)"
    r"|(id|identity|credit|debit|bank)card|card(no|num)|bankacc|(national|citizen|resident)id"
    r"|mima(?!ge)|kouling|miyao|miyue|lingpai|shouji(?!an|a$)|dianhua|shenfenzheng|zhengjianhao|huzhao|kahao|yinhangka"
)
# Only as whole words, which are joined by _ here.
_WORDS = re.compile(
    r"(?<![^_])(pwd|psw|pswd|pw|passw|salt|t?otp|jwt|tel|msisdn|ssn|cvv|cvc|iban|sfz|sfzh|sfzhm|sjh|sjhm|lxdh|dhhm|yhkh"
    r"|zjhm|(id|identity|cert|cc|account|acct|tel|mob|cell|contact|pin)_?(no|num|number)|tax_id|^mm$|dsn"
    r"|(pass|pin|pan|authorization|bearer|cookies?)$|(pass|pin)_(hash|code))(?![^_])"
)
_CHINESE = re.compile(
    "密[码碼钥鑰]|秘钥|私钥|口令|令牌|手[机機]|电话|電話|身份[证證]|身分證|[证證]件[号號]|护照|護照|卡[号號]|[银銀]行[卡账帐帳]|信用卡"
    "|联系方式|聯[繫絡]方式|验证码|驗證碼|社保号"
)
# These say something about a secret, and do not hold it.
_ABOUT = re.compile(
    r"^(is|has|max|num|n)_|(input|output|prompt|completion|total|cached)_tokens$|tokens_(in|out|spent)$"
    r"|_(at|on|time|date|count|type|kind|status|length|limit|used|usage|verified|enabled|required|expires|expiry|model)$"
    r"|_(by|name|symbol|price|amount|brand|os|version|policy|ttl|expires_in|country|country_code)$"
    r"|(token|secret|phone|credential|key|card|password)_id$"
    r"|是否|(时间|日期|类型|次数|状态|型号|品牌|价格|销量|数量|时长|额度|强度)$"
)
_HOLDS_NO_SECRET = re.compile(r"(?i)bool(ean)?|(tinyint|bit)\(1\)|date|(datetime|timestamp)\b.*")
_GENERIC = re.compile("value|key|number|no|hash|digest|code|content|data|值|号码")
# Where the database keeps samples of columns, other people's statements, and its own passwords.
_IN_CATALOGS = re.compile(
    r"pg_stats\w*\.(most_common_(vals|elems)|\w*histogram\w*)|pg_statistic\w*\.(stavalues\d|stxdmcv|stxdexpr)"
    r"|pg_stat_\w+\.(query|conninfo)|pg_(prepared_statements|cursors)\.statement|pg_largeobject\.data"
    r"|pg_\w+\.(\w*options|subconninfo|setconfig|rolconfig|useconfig|setting|reset_val)|\w*options\.option_value"
    r"|(column_statistics|processlist|innodb_(trx|locks|ft_index_\w+)|optimizer_trace|query_cache_info)\..*"
    r"|(global|session|system)_variables\.\w*value|sqlite_(stat[34]\.sample|dbpage\.data)"
)

MASK = "[masked]"


@lru_cache(maxsize=10_000)
def folded(name: str) -> str:
    """The same for any two names that some database takes for one."""
    cut = name.encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore")
    plain = "".join(char for char in unicodedata.normalize("NFKD", cut) if not unicodedata.combining(char))
    return re.sub(r":\d+$", "", plain.casefold())  # which SQLite adds to the second column of a name


@lru_cache(maxsize=10_000)
def sounds_sensitive(name: str) -> bool:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name[:200])
    words = "_".join(re.findall(r"[^\W\d_]+", unicodedata.normalize("NFKC", spaced).casefold()))
    sounds = _STEMS.search(words.replace("_", "")) or _WORDS.search(words) or _CHINESE.search(words)
    return bool(sounds) and not _ABOUT.search(words)


def _is_labelled_sensitive(comment: str) -> bool:
    """Going by how it starts. A whole sentence may mention a password for many reasons."""
    label = re.split(r"[,，;；:：(（.。]", comment.strip())[0]
    words = label.split()
    if label.isascii():
        return len(words) <= _MOST_WORDS_IN_LABEL and "of" not in words and sounds_sensitive(label)
    titles = (re.split(r"\d", word)[0] for word in words[:2])  # digits start a list of codes: 登录方式 1手机 2微信
    return any(len(title) <= _LONGEST_LABEL and sounds_sensitive(title) for title in titles)


def is_secret_setting(name: str) -> bool:
    return sounds_sensitive(name) or re.search(r"(?i)conninfo|command|_auth$|\.|^all$", name) is not None


class Sensitivity:
    """Treadle's own list, with the user's additions and exceptions."""

    def __init__(self, mask: Sequence[str] = (), unmask: Sequence[str] = ()) -> None:
        self._mask, self._unmask = list(map(folded, mask)), list(map(folded, unmask))

    def choice(self, tables: Sequence[str], column: str) -> bool | None:
        """Whether the user wants it masked, if they have said."""
        names = [folded(column), *(f"{folded(table)}.{folded(column)}" for table in tables)]
        for patterns, answer in ((self._mask, True), (self._unmask, False)):
            if any(fnmatchcase(name, pattern) for name in names for pattern in patterns):
                return answer
        return None

    def of_column(self, tables: Sequence[str], column: str, comment: str = "", type_: str = "") -> bool:
        """`tables` are the names that its table goes by."""
        if (chosen := self.choice(tables, column)) is not None:
            return chosen
        if _HOLDS_NO_SECRET.fullmatch(type_) or ("tokens" in column.lower() and re.search(r"(?i)int", type_)):
            return False
        if _GENERIC.fullmatch(folded(column)):  # tokens.value, cards.number
            joined = (f"{table.removesuffix('s')}_{column}" for table in tables)
            if any(map(sounds_sensitive, (*tables, *joined))):
                return True
        return sounds_sensitive(column) or _is_labelled_sensitive(comment)

    def of_catalog(self, table: str, column: str) -> bool:
        chosen = self.choice([table], column)
        is_listed = _IN_CATALOGS.fullmatch(f"{table}.{column}".lower()) or re.search("(?i)passw(or)?d$", column)
        return bool(is_listed) if chosen is None else chosen

    def of_key(self, path: str) -> bool:
        """For a key, or a path of keys, inside JSON."""
        return any(self.of_column((), key) for key in re.findall(r"\w[\w -]*", path))

    def trusts(self, function: str) -> bool:
        return f"{folded(function)}()" in self._unmask
