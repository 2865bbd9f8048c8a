# What real clients add to Open Responses. docs/regenerating.md describes the format.

- name: messages without a type
  reason: Most clients leave it out, as OpenAI allows.
  sides: [accept]
  schemas:
    - UserMessageItemParam
    - SystemMessageItemParam
    - DeveloperMessageItemParam
    - AssistantMessageItemParam
  optional: [type]

- name: user
  reason: OpenAI's clients name the end user with it.
  sides: [accept]
  schemas: [CreateResponseBody]
  add:
    user: {type: string}

- name: open hints
  reason: Clients send OpenAI's newer values, and a hint that is not understood can be ignored.
  sides: [accept]
  schemas: [CreateResponseBody]
  retype:
    include: {type: array, items: {type: string}}
    service_tier: {type: string}

- name: every effort
  reason: OpenAI's models have two more.
  sides: [accept]
  schemas: [ReasoningEffortEnum]
  values: [minimal, max]

- name: original image detail
  reason: OpenAI's clients can ask for an image not to be scaled.
  sides: [accept]
  schemas: [ImageDetail]
  values: [original]

- name: JSON mode
  reason: The standard reports json_object in a response, but does not take it in a request.
  sides: [accept]
  schemas: [TextFormatParam]
  members: [JsonObjectResponseFormat]

- name: reasoning text sent back
  reason: Clients return a reasoning item as they got it, with its content.
  sides: [accept]
  schemas: [ReasoningItemParam]
  retype:
    content: {type: array, items: {$ref: ReasoningTextContent}}

- name: custom and namespace tools
  reason: Codex sends both.
  sides: [accept]
  define:
    CustomToolParam:
      properties:
        type: {const: custom}
        name: {type: string}
        description: {type: string}
        format:
          properties: {type: {enum: [text, grammar]}, syntax: {type: string}, definition: {type: string}}
          required: [type]
      required: [type, name]
    NamespaceToolParam:
      properties:
        type: {const: namespace}
        name: {type: string}
        description: {type: string}
        tools: {type: array, items: {anyOf: [{$ref: FunctionToolParam}, {$ref: CustomToolParam}]}}
      required: [type, name, tools]
  schemas: [ResponsesToolParam]
  members: [CustomToolParam, NamespaceToolParam]

- name: choosing a custom tool
  reason: A client that can send a custom tool can also force it.
  sides: [accept]
  define:
    SpecificCustomToolParam:
      properties: {type: {const: custom}, name: {type: string}}
      required: [type, name]
  schemas: [SpecificToolChoiceParam]
  members: [SpecificCustomToolParam]

- name: namespaced calls sent back
  reason: A call to a tool inside a namespace names both.
  sides: [accept]
  schemas: [FunctionCallItemParam]
  add: &namespace
    namespace: {type: string}

- name: namespaced calls
  reason: Codex finds a nested tool only by its namespace.
  sides: [emit]
  schemas: [FunctionCall]
  add: *namespace

- name: custom calls sent back
  reason: The history of a client with custom tools holds their calls and outputs.
  sides: [accept]
  define:
    CustomToolCallItemParam:
      properties:
        type: {const: custom_tool_call}
        id: {type: string}
        call_id: {type: string}
        name: {type: string}
        namespace: {type: string}
        input: {type: string}
      required: [type, call_id, name, input]
    CustomToolCallOutputItemParam:
      allOf:
        - $ref: FunctionCallOutputItemParam
        - properties: {type: {const: custom_tool_call_output}}
  schemas: [ItemParam]
  members: [CustomToolCallItemParam, CustomToolCallOutputItemParam]

- name: custom calls
  reason: A custom tool is called with free text.
  sides: [emit]
  define:
    CustomToolCall:
      properties:
        type: {const: custom_tool_call}
        id: {type: string}
        call_id: {type: string}
        name: {type: string}
        namespace: {type: string}
        input: {type: string}
        status: {$ref: FunctionCallStatus}
      required: [type, id, call_id, name, input, status]
  schemas: [ItemField]
  members: [CustomToolCall]

- name: OpenAI's events
  reason: Its clients stream a custom call's input, and know raw reasoning by another name.
  sides: [emit]
  define:
    ResponseCustomToolCallInputDeltaStreamingEvent:
      allOf:
        - $ref: ResponseFunctionCallArgumentsDeltaStreamingEvent
        - properties: {type: {const: response.custom_tool_call_input.delta}}
    ResponseCustomToolCallInputDoneStreamingEvent:
      properties:
        type: {const: response.custom_tool_call_input.done}
        sequence_number: {type: integer}
        item_id: {type: string}
        output_index: {type: integer}
        input: {type: string}
      required: [type, sequence_number, item_id, output_index, input]
    ResponseReasoningTextDeltaStreamingEvent:
      allOf:
        - $ref: ResponseReasoningDeltaStreamingEvent
        - properties: {type: {const: response.reasoning_text.delta}}
    ResponseReasoningTextDoneStreamingEvent:
      allOf:
        - $ref: ResponseReasoningDoneStreamingEvent
        - properties: {type: {const: response.reasoning_text.done}}
  schemas: [ResponseStreamEvent]
  members:
    - ResponseCustomToolCallInputDeltaStreamingEvent
    - ResponseCustomToolCallInputDoneStreamingEvent
    - ResponseReasoningTextDeltaStreamingEvent
    - ResponseReasoningTextDoneStreamingEvent

- name: error body
  reason: The standard describes it in prose only.
  sides: [emit]
  define:
    ErrorResponse:
      properties: {error: {$ref: ErrorPayload}}
      required: [error]

- name: file ids
  reason: OpenAI's clients send them, and they must be refused by name, not overlooked.
  sides: [accept]
  schemas: [InputImageContentParamAutoParam, InputFileContentParam]
  add:
    file_id: {type: string}

- name: any annotation sent back
  reason: Histories hold OpenAI's other kinds, and no model reads them.
  sides: [accept]
  schemas: [OutputTextContentParam]
  retype:
    annotations: {type: array, items: {type: object}}

- name: reasoning without a summary
  reason: Some clients leave an empty one out.
  sides: [accept]
  schemas: [ReasoningItemParam]
  optional: [summary]

- name: OpenAI's stored conversations and prompts
  reason: They must be seen to be refused. Ignoring them would answer without the history.
  sides: [accept]
  schemas: [CreateResponseBody]
  add:
    conversation: {}
    prompt: {}
