"""From text to the canonical form.

`inputs` writes any other source as text, `dialects` and `notation` rewrite that in one notation,
`scope` settles its names, `lexer` and `grammar` evaluate it, and `laws` solves for u_t.
"""
