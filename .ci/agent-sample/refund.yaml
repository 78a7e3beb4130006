format: 1
requests:
  - path: /chat
    json: {message: Refund A-7}
    expect:
      answer: {contains: Refunded}
      effects:
        - tool: refund
          including: {order_id: A-7}
