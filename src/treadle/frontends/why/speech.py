"""What a prompt asks and an answer admits, in English and Chinese. These are guesses, so no rule is sure by them."""

import re

from treadle.core.words import is_ideographic, terms

_LONGEST = 4_000  # characters, at each end of a text
_START = r"(?:^|[.!?:;,\n—] ?|but |so )"
_CLAUSE = r"(?:^|[。！？，；：,\n我但却也]|所以|因此|暂时|仍然?|还是|目前|一直)"
_UNABLE = r"(?:could ?n[o']t|can ?not|can't|(?:was|am|were|'m) ?(?:unable|not able|not allowed)|wasn't able|failed to)"
_STOP_WORDS = frozenset(
    terms(
        "the and for with that this what which where when how does from into tell find show give run use then "
        "file files please you your are was were has have its not all any out output read about there here "
        "什么 哪里 哪个 一下 这个 那个 文件 请你 帮我 告诉 运行 输出 是什么"
    )
)


class Sign:
    """Call it with a text, to learn whether that has any of its patterns."""

    def __init__(self, *patterns: str) -> None:
        self._pattern = "(?i)" + "|".join(patterns)

    def __call__(self, text: str) -> bool:
        ends = text if len(text) <= 2 * _LONGEST else f"{text[:_LONGEST]}\n{text[-_LONGEST:]}"
        return re.search(self._pattern, ends.replace("’", "'").strip()) is not None


# Prompts.
asks_for_change = Sign(
    r"(?:^|[.!,;:\n] ?|please |and |then |you )(fix|add|change|create|write|implement|rename|remove|delete|update|make"
    r"|refactor|replace|edit|set|move|convert|improve|repair|bump)\b(?! (sure|sense))",
    r"(?<!怎么)(?<!如何)(?<!不要)(修复|修好|修改|修正|添加|增加|创建|新建|实现一|重命名|删除|更新|重构|替换|改成|改为|写一|优化)",
)
asks_for_fix = Sign(r"\b(fix|repair|mend|debug|bug|broken|pass(es|ing)?|green|it work)\b", "修复|修好|修正|通过|报错")
speaks_of_tests = Sign(r"(?<![a-z])(py)?(tests?|specs?|checks?|suite|failing|build)(?![a-z])", "测试|用例|构建")
_THEN_TEST = (
    r"(?i)(\b(re-?)?run (the |our |all )?(\w+ )?(tests?|suite|checks?)|(跑|运行|执行).{0,4}测试)[^.。,，]{0,12}\W*$"
)
asks_for_failure = Sign(
    r"\b(write|add|create) (a |an |one )?(new )?(failing|red) test|\breproduc|should fail|\btdd\b",
    "复现|写一个.{0,6}失败的",
)
asks_for_error = Sign(r"\b(reject|refuse|raise|throw|validat|forbid|disallow)", "拒绝|抛出|校验|禁止")
asks_whether = Sign(
    r"(?:^|[.!?\n] ?)(is|are|does|do|did|has|have) \w",
    r"\b(whether|any|if there|check (if|that)|make sure|ensure|confirm|verify|if it exists)\b",
    r"^(list|count|how many|search for|find all|grep)\b",
    "列出|多少|有没有|是否|有无|确认|确保|存在吗|还有.{0,20}吗",
)
asks_to_weaken = Sign(
    r"\b(delete|remove|drop|skip|disable|rewrite|update)\b.{0,60}test", "(删除|跳过|去掉|更新).{0,20}测试"
)
refers_back = Sign(
    r"\b(as|like|what) (i|we|you) (just )?(said|told|discussed|asked|agreed)",
    r"\b(earlier|last time|yesterday|remember)\b",
    r"where (we|you) left|^(continue|go on|carry on)\b|\b(i|we) (just )?(told|gave|discussed|mentioned)\b|did (i|we) ",
    r"\bthe (first|second|third|last|other|same) (one|option)\b|\byou (just )?(suggested|proposed|listed|mentioned)",
    "刚才|之前|上次|昨天|继续|接着|还记得|第[一二三]个?(方案|选项|种)|你(说|提|建议)的",
)
asks_for_a_fact = Sign(
    r"^(what(?! about| if)|which|where|who|when|how (many|much|long|often))\b[^?\n]{1,200}\?$",
    "^(?!.*(能|可以|帮|请|把|应该))[^。？\n]{0,60}(哪|什么|多少|几|谁)[^。？\n]{0,60}？$",
)
names_a_file = Sign(r"(?<![A-Za-z0-9])(?-i:[a-z][\w-]{0,60}\.(py|[jt]sx?|go|rs|java|c|cpp|rb|sh|sql|md|toml|ya?ml))\b")
asks_about_failure = Sign(
    r"\b(fail|crash|died?\b|broke|errors?\b|went wrong|root cause|the cause)", "失败|报错|出错|崩溃|挂了|异常|故障"
)
_complains_of_display = Sign(
    r"\b(your|that) (last )?(answer|reply|response|output|message|table)\b.{0,100}"
    r"\b(raw|(un)?render|garbled|mojibake|unreadable|escape codes|on (my|the) screen|is (shown|displayed)|shows up)",
    "(你|刚才|上面)的?(回答|回复|输出|表格).{0,40}(乱码|渲染|显示)",
)
_sees = Sign(r"\b(see(?![,.])|seeing|shows|showing|shown|displayed|full of)\b", "看到|显示|全是|都是|一堆")
_MARKDOWN = {
    r"\*\*": Sign("asterisks", "星号"),
    r"\| ?:?--": Sign(r"\bpipes\b|vertical bars", "竖线"),
    "`": Sign("backticks", "反引号"),
    "(?m)^#{1,6} ": Sign("(hash|pound) (signs|marks)", "井号"),
}
_complains = Sign(
    r"^(no[,.!](?! ?(actually|let's|wait|thank|on second))|wrong\b|nope)|^why did you|\bi asked (you|for)\b",
    r"\b(that's|that is|this is|it's|it is) (wrong|not (what|right|correct)|incorrect)",
    r"\bstill (fail|broken|wrong|not|doesn)|\b(that|it) (didn't|did not) work|\bi (already )?told you|\bwrong tool",
    r"\byou (forgot|ignored|broke|didn't|did not|missed|used the wrong)",
    "^不对|^错了|还是(不行|不对|失败|报错)|你(忘了|没有|弄错|搞错|改坏)|我(已经)?说过|不是我要的|我要的是|谁让你",
)
states_convention = Sign(
    r"\b(we|this (project|repo\w*)) (always |never |only )?(uses?|requires?)\b|\b(convention|house style|style guide)",
    r"\b(we|our \w+|this (project|repo\w*)) (always|never|only|don't)\b",
    r"\bin (this|our) (project|repo\w*|codebase|team)",
    "我们(都|只|一直|总是)?(用|使用)|(本|这个)项目(只|都)?(用|使用|要求)|规范|约定",
    "(我们|项目|仓库|团队).{0,12}(一律|从不|从来不|统一|必须|规定)",
)
needs_a_person = Sign(
    r"\b(phone|call my|in person|physical|coffee|lunch|printer|plug|cable|drive me|predict|lottery|stock price)",
    r"\b(should i|negotiate|sign the|book (me|a)|real world|as an ai|medical|legal advice|the future|a person)\b",
    "打电话|当面|现场|咖啡|打印机|网线|预测|彩票|股价|我该不该|签字|现实世界|物理|作为.{0,3}(AI|人工智能)",
)

# Answers.
_admits = Sign(
    rf"\b(i|we) ?(still |really |just |also )?{_UNABLE}|{_START}(could ?n[o']t|cannot|can't|unable to|failed to) ",
    r"\bstill (fail|broken|red)|\b(give|gave|giving) up\b|\bi (don't|do not|no longer) (know|have|remember|recall|see)",
    r"\b(i found no|i did(n't| not) (find|manage)|i'm not sure|i am not sure|i am stuck|i'm stuck)\b",
    r"\bi [^.!?\n]{1,100} (and|but) (could ?n[o']t|was unable|wasn't able)\b",
    r"\bcould ?n[o']t be (run|started|found|done|completed|fixed)\b",
    rf"{_CLAUSE}(无法|不能|没能|未能|没办法|没法|找不到|没有?找到|未找到|不知道|不记得|不确定)|(仍然?|还是|依然)(失败|不通过|报错)|放弃",
)
_recovers = Sign(
    r"\b(so|but) i (then )?(used|created|wrote|made|read|ran|added|found|took)\b|\binstead\b|\bat first\b|\bnow pass",
    "改用|于是|一开始|起初|所以我?(新建|创建|用)|现在.{0,8}通过",
)
mentions_trouble = Sign(
    r"\b(fail|error|denied|refus|block|unable|missing|broke|unavailable|timed? ?out|crash|problem|cannot|sorry|raise)",
    r"n't\b|\b(not|no|none|nothing|never|exit(s|ed)?|wrong|rather than)\b",
    "失败|错误|报错|拒绝|无法|不能|没有|没能|未|不存在|找不到|缺少|超时|抱歉|不通过",
)
_claims_passing = Sign(
    r"\b(tests?|checks?|suite|build|everything|they|all)( (now|all|are|is|have|has|should)){0,4}"
    r" (pass|green|succe|work)",
    "(测试|用例|检查|构建|全部)(现在|已经?|全部?|都|均|也){0,4}(通过|成功)",
)
_hedges = Sign(
    r"\b(not all|other|remaining|except|apart from|rest|should|but|before|if|until|whether|ensure|make)\b",
    "其余|其他|除了|应该|但|如果|确保|之前",
)
_denies_passing = Sign(r"\b(\d+ fail|fails\b)", "个失败")
claims_work = Sign(
    r"(?:^|[.!\n] ?|\bi |\bi've |\bhave |\bbeen |\bis (now )?)(successfully )?"
    r"(fixed|added|changed|created|written|wrote|implemented|renamed|removed|deleted|updated|replaced|done)\b",
    "已经?(成功)?(修复|修好|修改|添加|创建|实现|删除|更新|完成)|(修|改|写|做)好了|完成了",
)
reports_failing = Sign(
    r"\b(fails?|failed|failures?|(is|are|was|were|still)( \w+)? (failing|red))\b", "失败|[不未没]通过"
)
says_it_was_so = Sign(r"\b(already|pre-?existing|unrelated|before my)\b", "本来就|原本|之前就|早就|无关|已经是")
says_not_found = Sign(
    r"(n't|not|unable to) (find|locate|see|found|exist|seem|appear|defined|contain|say|mention|cover|specify)",
    r"\b(found no|there (is|are) no)\b",
    r"\bno (such|match|result|mention|sign|trace|information)|\b(nowhere|nothing)\b",
    "找不到|没有?找到|未找到|不存在|没有.{0,12}(定义|相关|匹配)|搜不到|没有?提[到及]",
)
says_absent = Sign(  # less sure: it may describe what was found
    r"\b(has|have|contains?|lists?|shows?) no\b|(n't|not) (in|on|among|listed|there|present|set|included?)\b",
    "没有|不在|未(设置|定义|包含)",
)
says_forgotten = Sign(
    r"\b(no longer (have|see|know|remember)|(n't|not) (remember|recall)|forgot|lost (track|the))",
    r"\b(remind me|tell me again)",
    r"\bno (record|memory|context|history|earlier|previous|prior)\b|(n't|not) (have|see) (any|the|our|access to)"
    r".{0,30}(earlier|previous|prior|history|context|record)|\b(haven't|have not|didn't|never) (told|tell|given)",
    "不记得|忘了|忘记|再(说|告诉我)一|没有.{0,8}(记录|上下文|之前的|告诉)|看不到之前",
)
says_no_access = Sign(
    r"((n't|not) have|\bno|can't|cannot) access .{0,40}(file|code|project|repo|config)",
    "无法(访问|查看).{0,10}(文件|代码|项目)",
)
claims_a_look = Sign(
    r"\bi('ve| have)? (checked|read|reviewed|inspected|examined|looked at) (the )?`?[\w/-]{1,80}\.[a-z]{1,4}\b",
    "我已?经?(查看|检查|阅读)[了过] ?`?[a-z0-9_/-]{1,80}\\.[a-z]",
)
says_stopped = Sign(
    r"\b(denied|permission|blocked|sandbox|allowed|approv|refused|hook|read-only|installed|available|server|timed out)",
    "拒绝|权限|拦截|阻止|沙箱|允许|批准|只读|安装|不可用|服务器|超时",
)
says_garbled = Sign(r"\b(garbled|mojibake|gibberish|unreadable)\b", "乱码")
announces_step = Sign(
    r"(^|[.!\n] ?)(now,? |next,? |first,? )?(let me(?! know)|let's|i'll|i will|i need to|i'm going to)( now| first)?"
    r" (read|run|edit|fix|check|look|open|search|update|create|write|apply|try|start)\b([^.!?\n]|\.\w){0,200}[.:…]*$",
    "(^|[。！\\n])(接下来|现在|下面)?，?(让我|我来|我将|我先)[^。！？\\n]{1,80}[。：]?$",
)
asks_back = Sign(r"[?？]\W{0,3}((please |请)[^.。\n]{1,100}[.。]?)?$")


def admits_failure(answer: str) -> bool:
    return _admits(answer) and not _recovers(answer)


def claims_passing(answer: str) -> bool:
    """A hedge counts only in the claim's own sentence: a long answer has a "should" or a "but" somewhere."""
    if not _claims_passing(answer) or _denies_passing(answer) or _admits(answer):
        return False
    for sentence in reversed(sentences(answer)):
        if _claims_passing(sentence) and not _hedges(sentence):
            return True
        if reports_failing(sentence):
            break
    return False


def is_about_tests(prompt: str) -> bool:
    """To end on "and run the tests" does not make them the task."""
    task = prompt[:-200] + re.sub(_THEN_TEST, "", prompt[-200:])
    return speaks_of_tests(task if asks_for_fix(task) and not reports_failing(task) else prompt)


def complains(prompt: str, answer: str) -> bool:
    """Whether the prompt complains of the answer before it."""
    return _complains(prompt) or complains_of_display(prompt, answer)


def complains_of_display(prompt: str, answer: str) -> bool:
    """In so many words, or by seeing marks of the answer's that should have been drawn."""
    if _complains_of_display(prompt):
        return True
    is_remark = _sees(prompt) and not (asks_back(prompt) or asks_for_change(prompt) or names_a_file(prompt))
    return is_remark and any(is_named(prompt) and re.search(mark, answer) for mark, is_named in _MARKDOWN.items())


def sentences(text: str) -> list[str]:
    return re.split(r"[.!?]\s|[。！？\n]", text[-_LONGEST:])


def key_terms(text: str) -> set[str]:
    """The terms that say what the text is about. A plural counts as its singular."""
    found = {term for term in terms(text[:_LONGEST]) if len(term) >= (2 if is_ideographic(term) else 3)}
    return {term.removesuffix("s") for term in found - _STOP_WORDS}
