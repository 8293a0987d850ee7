cases:
  - name: greets
    prompt: Greet.
    assert: [{answer_contains: Hello}]
