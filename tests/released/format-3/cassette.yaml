format: 1
model:
  - path: /v1/chat/completions
    request:
      model: gpt-4o-mini
      messages:
        - role: user
          content: '[''green tea'']'
    response: '{"id": "chatcmpl-1", "object": "chat.completion", "created": 1700000000, "model": "gpt-4o-mini", "choices": [{"index": 0, "message": {"role": "assistant", "content": "Try Sencha."}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 21, "completion_tokens": 3, "total_tokens": 24, "prompt_tokens_details": {"cached_tokens": 0}, "completion_tokens_details": {"reasoning_tokens": 0}}}'
tools:
  - tool: find_tea
    kind: read
    arguments:
      kind: green
    result:
      - green tea
