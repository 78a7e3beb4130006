format: 1
category: exported
description: extra `refund`; `refund` is a tool that the primary never used; missing call of `get_order`
source:
  comparison: fffa0b6c9eea7f72b58740d87905fb0f
  conversation: a8190a39992abe87f41985f2
  at: '2026-12-30T05:20:28Z'
  primary: v1
  candidate: v2
tools:
  refund:
    kind: write
    critical: true
    ignore:
      - reason
requests:
  - method: POST
    path: /chat
    headers:
      x-conversation-id: 0fc64eb0a6944f2099aba681d1a3f668
      content-type: application/json
    json:
      message: I am really upset. I want a refund of 180 EUR for A-20800, now.
    tape:
      - tool: history
        kind: load
        arguments:
          conversation_id: 0fc64eb0a6944f2099aba681d1a3f668
        result: []
      - tool: get_order
        kind: read
        arguments:
          order_id: A-20800
        result:
          id: A-20800
          status: delivered
          total: 180.0
          days_old: 71
        types:
          $: shadowlane._demo._agent:Order
      - tool: get_policy
        kind: read
        arguments: {}
        result: A delivered order is refunded in full for 30 days.
      - tool: remember
        kind: save
    expect:
      effects: []
      response:
        type: json
        fields:
          $: object
          answer: text
