# Corrections and vendor fields for Responses. docs/regenerating.md describes the format.

- name: any server's error
  reason: Servers agree on neither the fields of an error nor their types.
  sides: [read]
  define:
    ErrorObject:
      properties:
        {message: {}, type: {}, code: {}, param: {}, status: {}, detail: {}, metadata: {}, error: {}}

- name: raw usage and error
  reason: An odd count or code must not cost the answer, and an error is classified whole.
  sides: [read]
  schemas: [Response]
  raw: [usage, error]

- name: nested error event
  reason: OpenAI and Open Responses nest the error, while the spec shows it flat.
  sides: [read, emit]
  schemas: [ResponseErrorEvent]
  add:
    error: {$ref: Error}
  raw: [error]
  optional: [code, message, param]

- name: Open Responses reasoning events
  reason: The standard has its own names for response.reasoning_text.delta and .done.
  sides: [read]
  define:
    ResponseReasoningDeltaEvent:
      allOf:
        - $ref: ResponseReasoningTextDeltaEvent
        - properties: {type: {const: response.reasoning.delta}}
    ResponseReasoningDoneEvent:
      allOf:
        - $ref: ResponseReasoningTextDoneEvent
        - properties: {type: {const: response.reasoning.done}}
  schemas: [ResponseStreamEvent]
  members: [ResponseReasoningDeltaEvent, ResponseReasoningDoneEvent]

- name: arguments as an object
  reason: Some servers send a call's arguments parsed.
  sides: [read]
  schemas: [FunctionToolCall, ResponseFunctionCallArgumentsDoneEvent]
  retype: {arguments: {}}

- name: message content as a string
  reason: Some servers answer in the easy form, whose text would otherwise be lost.
  sides: [read]
  schemas: [OutputMessage]
  retype:
    content:
      anyOf: [{type: string}, {type: array, items: {$ref: OutputMessageContent}}]
