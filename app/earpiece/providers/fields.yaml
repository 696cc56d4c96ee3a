# What each request field does, on each route:
#   meaning  changes what is asked, so a provider that lacks it is never called without it
#   other    sampling, the reply's shape or book-keeping: may be dropped, with a report
#   none     has no effect on the answer
# After each name come its neutral values, which turn the feature off. Null is always neutral.
# A field that a route doesn't list is judged as in chat.
# Read from the request types of openai 3.76.1 and vLLM 0.32.0.

message_keys:  # OpenAI's, besides role and content; a role not listed has those of user
  user: [name]
  assistant: [audio, function_call, name, refusal, tool_calls]
  tool: [tool_call_id]

routes:
  chat:
    openai:
      meaning: {
        audio: [], function_call: [auto], functions: [[]], max_completion_tokens: [],
        max_tokens: [], messages: [], modalities: [[text]], model: [], moderation: [], n: [1],
        response_format: [{type: text}], stop: [[], ""], stream: [false], tool_choice: [auto],
        tools: [[]], web_search_options: []}
      other: {
        frequency_penalty: [0], logit_bias: [{}], logprobs: [false], metadata: [{}],
        parallel_tool_calls: [true], prediction: [], presence_penalty: [0], prompt_cache_key: [],
        prompt_cache_options: [{}], prompt_cache_retention: [], reasoning_effort: [],
        safety_identifier: [], seed: [], service_tier: [auto], store: [false],
        stream_options: [{}, {include_usage: false}], temperature: [1], top_logprobs: [0],
        top_p: [1], user: [""], verbosity: [medium]}
    openai_in_messages:
      meaning: {
        "messages[].audio": [], "messages[].function_call": [], "messages[].tool_calls": [[]]}
      other: {"messages[].annotations": [[]], "messages[].name": [""]}
    misplaced_audio:  # to drop these would bring an answer from a model that heard nothing
      meaning: {
        audio_path: [], audio_url: [], audios: [[]], input_audio: [], "messages[].audio_path": [],
        "messages[].audio_url": [], "messages[].input_audio": []}
    vllm:
      meaning: {
        add_generation_prompt: [true], add_special_tokens: [false], allowed_token_ids: [],
        bad_words: [[]], chat_template: [], chat_template_kwargs: [{}],
        continue_final_message: [false], documents: [[]], guided_choice: [], guided_grammar: [],
        guided_json: [], guided_regex: [], guided_whitespace_pattern: [], media_io_kwargs: [{}],
        mm_processor_kwargs: [{}], stop_token_ids: [[]], structured_outputs: [],
        thinking_token_budget: [-1], truncate_prompt_tokens: [], truncation_side: [],
        vllm_xargs: [{}], "messages[].reasoning": [""], "messages[].reasoning_content": [""],
        "messages[].tools": [[]], "messages[].task": [], "tools[].defer_loading": [false],
        "tools[].function.defer_loading": [false]}
      other: {
        best_of: [1], echo: [false], ignore_eos: [false], include_reasoning: [true],
        include_stop_str_in_output: [false], length_penalty: [1], logprob_token_ids: [[]],
        min_p: [0], min_tokens: [0], prompt_logprobs: [], repetition_detection: [{}],
        repetition_penalty: [1], return_prompt_text: [false], return_token_ids: [false],
        return_tokens_as_token_ids: [false], routed_experts_prompt_start: [0],
        skip_special_tokens: [true], spaces_between_special_tokens: [true], stream_interval: [1],
        top_k: [-1, 0], use_beam_search: [false], watermarking: [false],
        stream_options.continuous_usage_stats: [false]}
      none: {
        cache_salt: [], ec_transfer_params: [{}], guided_decoding_backend: [],
        kv_transfer_params: [{}], mm_payload: ["tensors"], priority: [0], request_id: [],
        return_mm_kwargs: [true], return_token_offsets: [false], session_id: []}

  completions:
    openai:
      meaning: {
        max_tokens: [], model: [], n: [1], prompt: [], stop: [[], ""], stream: [false],
        suffix: [""]}
      other: {
        best_of: [1], echo: [false], frequency_penalty: [0], logit_bias: [{}], logprobs: [false],
        presence_penalty: [0], seed: [], stream_options: [{}, {include_usage: false}],
        temperature: [1], top_p: [1], user: [""]}
    vllm:
      meaning: {
        add_special_tokens: [true], prompt_embeds: [], response_format: [{"type": "text"}]}

  transcriptions:
    openai:
      meaning: {
        file: [], keywords: [[]], known_speaker_names: [[]], known_speaker_references: [[]],
        language: [""], languages: [[]], model: [], prompt: [""], stream: [false]}
      other: {
        chunking_strategy: [], include: [[]], response_format: [json], temperature: [0],
        timestamp_granularities: [[]]}
    vllm: &vllm_speech
      meaning: {
        hotwords: [""], max_completion_tokens: [], to_language: []}
      other: {
        frequency_penalty: [0], n: [1], presence_penalty: [0], seed: [],
        stream_continuous_usage_stats: [false], stream_include_usage: [false], top_p: [1]}

  translations:
    openai:
      meaning: {file: [], model: [], prompt: [""]}
      other: {response_format: [json], temperature: [0]}
    vllm: *vllm_speech

  responses:
    openai:
      meaning: {
        access_programs: [], background: [false], background_options: [], context_management: [[]],
        conversation: [], image: [], input: [], instructions: [""], max_output_tokens: [],
        max_tool_calls: [], model: [], moderation: [], previous_response_id: [], prompt: [],
        storage_routing: [], stream: [false], text: [{}, {format: {type: text}}],
        tool_choice: [auto], tools: [[]], truncation: [disabled]}
      other: {
        include: [[]], metadata: [{}], parallel_tool_calls: [true], prompt_cache_key: [],
        prompt_cache_options: [{}], prompt_cache_retention: [], reasoning: [{}],
        safety_identifier: [], service_tier: [auto], store: [false], stream_options: [{}],
        temperature: [1], top_logprobs: [0], top_p: [1], user: [""]}

  embeddings:
    openai:
      meaning: {dimensions: [], input: [], model: []}
      other: {encoding_format: [float], user: [""]}
    vllm:
      meaning: {add_special_tokens: [true]}

  speech:
    openai:
      meaning: {input: [], model: [], response_format: [], voice: []}
      other: {instructions: [""], speed: [1]}
      none: {stream_format: [audio]}  # the gateway makes the events if the provider does not

  tokenize: {}
  tokenizer_info: {}
  detokenize: {}
