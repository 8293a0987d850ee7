"""The languages that are parsed, and what counts as a definition or an import in each."""

import posixpath
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from treadle.core.extras import has_modules
from treadle.retrieval.workarounds import with_workarounds

if TYPE_CHECKING:
    from tree_sitter import Language, Query, Tree

_SUFFIXES = {
    "python": "py pyi pyw",
    "javascript": "js jsx mjs cjs",
    "typescript": "ts mts cts",
    "tsx": "tsx",
    "go": "go",
    "rust": "rs",
    "java": "java",
    "c": "c",
    "cpp": "h cc cpp cxx c++ hh hpp hxx h++ ipp tcc",  # a header may be either, and C++ reads most C
}
_LANGUAGES = {f".{suffix}": name for name, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_FAMILIES = {"typescript": "javascript", "tsx": "javascript", "cpp": "c"}

# A pattern captures a @name with its whole definition, under the name of its kind, or else an @import.
_PYTHON = """
(function_definition name: (_) @name) @function
(class_definition name: (_) @name) @class
(module (expression_statement (assignment left: (identifier) @name)) @variable)
(class_definition body: (block (expression_statement (assignment left: (identifier) @name)) @field))
(type_alias_statement left: (type [(identifier) @name (generic_type (identifier) @name)])) @type
[(import_statement) (import_from_statement)] @import
"""
_SCRIPT = """
(function_declaration name: (_) @name) @function
(generator_function_declaration name: (_) @name) @function
(class_declaration name: (_) @name) @class
(method_definition name: (_) @name) @function
(variable_declarator name: (identifier) @name value: [(arrow_function) (function_expression)]) @function
(pair key: (property_identifier) @name value: [(arrow_function) (function_expression)]) @function
(assignment_expression
  left: (member_expression property: (_) @name) right: [(arrow_function) (function_expression)]) @function
(program (lexical_declaration (variable_declarator name: (identifier) @name) @variable))
(program (variable_declaration (variable_declarator name: (identifier) @name) @variable))
(export_statement (lexical_declaration (variable_declarator name: (identifier) @name) @variable))
(import_statement source: (string) @import)
(export_statement source: (string) @import)
(call_expression function: (import) arguments: (arguments . (string) @import))
(call_expression function: (identifier) @_callee arguments: (arguments . (string) @import) (#eq? @_callee "require"))
"""
_TYPESCRIPT = """
(abstract_class_declaration name: (_) @name) @class
(interface_declaration name: (_) @name) @class
(enum_declaration name: (_) @name) @type
(type_alias_declaration name: (_) @name) @type
(internal_module name: (_) @name) @module
(function_signature name: (_) @name) @declaration
(method_signature name: (_) @name) @declaration
(abstract_method_signature name: (_) @name) @declaration
(public_field_definition name: (_) @name) @field
(interface_body (property_signature name: (_) @name) @field)
(import_require_clause source: (string) @import)
"""
_GO = """
(function_declaration name: (_) @name) @function
(method_declaration receiver: (parameter_list (parameter_declaration type: (_) @owner)) name: (_) @name) @function
(type_spec name: (_) @name) @type
(type_alias name: (_) @name) @type
(field_declaration name: (_) @name) @field
(method_elem name: (_) @name) @declaration
(const_spec name: (identifier) @name) @variable
(var_spec name: (identifier) @name) @variable
(import_spec path: (_) @import)
"""
_RUST = """
(function_item name: (_) @name) @function
(function_signature_item name: (_) @name) @declaration
(struct_item name: (_) @name) @type
(enum_item name: (_) @name) @type
(enum_variant name: (_) @name) @field
(field_declaration name: (_) @name) @field
(union_item name: (_) @name) @type
(type_item name: (_) @name) @type
(trait_item name: (_) @name) @class
(impl_item type: (_) @name) @scope
(mod_item name: (_) @name body: (_)) @module
(macro_definition name: (_) @name) @function
(const_item name: (_) @name) @variable
(static_item name: (_) @name) @variable
(mod_item !body) @import
(use_declaration argument: (_) @import)
"""
_JAVA = """
(class_declaration name: (_) @name) @class
(interface_declaration name: (_) @name) @class
(enum_declaration name: (_) @name) @class
(record_declaration name: (_) @name) @class
(annotation_type_declaration name: (_) @name) @class
(method_declaration name: (_) @name) @function
(constructor_declaration name: (_) @name) @function
(field_declaration declarator: (variable_declarator name: (_) @name)) @field
(constant_declaration declarator: (variable_declarator name: (_) @name)) @field
(enum_constant name: (_) @name) @field
(import_declaration) @import
"""
_C = """
(function_definition declarator: (_) @name) @function
(declaration declarator: (_) @name) @variable
(struct_specifier name: (_) @name body: (_)) @class
(union_specifier name: (_) @name body: (_)) @class
(enum_specifier name: (_) @name body: (_)) @type
(enumerator name: (_) @name) @field
(field_declaration declarator: (_) @name) @field
(type_definition declarator: (_) @name) @type
(preproc_def name: (_) @name value: (_)) @variable
(preproc_function_def name: (_) @name) @function
(preproc_include path: (_) @import)
"""
_CPP = """
(class_specifier name: (_) @name body: (_)) @class
(namespace_definition name: (_) @name) @scope
(alias_declaration name: (_) @name) @type
"""
_PATTERNS = {
    "python": _PYTHON,
    "javascript": _SCRIPT + "(field_definition property: (_) @name) @field",
    "typescript": _SCRIPT + _TYPESCRIPT,
    "tsx": _SCRIPT + _TYPESCRIPT,
    "go": _GO,
    "rust": _RUST,
    "java": _JAVA,
    "c": _C,
    "cpp": _C + _CPP,
}


@cache
def has_grammars() -> bool:
    """They come with the `search` extra."""
    return has_modules("tree_sitter", *(f"tree_sitter_{name}" for name in _SUFFIXES if name != "tsx"))


def language_of(path: str) -> str:
    """Empty for a file that is not parsed."""
    return _LANGUAGES.get(posixpath.splitext(path)[1].lower(), "")


def family_of(path: str) -> str:
    """Files of one family can import each other."""
    language = language_of(path)
    return _FAMILIES.get(language, language)


def parse(language: str, source: bytes) -> "Tree":
    from tree_sitter import Parser

    parser = Parser(_grammar(language))
    rewritten = with_workarounds(language, source)
    tree = parser.parse(rewritten)
    # The workaround for Rust's macros guesses that they hold items, but a macro may hold anything.
    is_wrong_guess = language == "rust" and tree.root_node.has_error and rewritten != source
    return parser.parse(source) if is_wrong_guess else tree


@cache
def outline_query(language: str) -> "Query":
    from tree_sitter import Query

    return Query(_grammar(language), _PATTERNS[language])


@cache
def _grammar(language: str) -> "Language":
    from tree_sitter import Language

    if language in ("typescript", "tsx"):
        return Language(getattr(import_module("tree_sitter_typescript"), f"language_{language}")())
    return Language(import_module(f"tree_sitter_{language}").language())
