// What is known of the config keys that no architecture here reads. Any key that is not listed gets a warning.

import type { JsonObject } from '../files.js';

const words = (lines: readonly string[]): string[] => lines.flatMap((line) => line.split(' '));

/** Keys that inference does not depend on. */
export const HARMLESS: ReadonlySet<string> = new Set(
  words([
    // Where the file came from. The headers of the weights, not the config, say what dtype is stored.
    'transformers_version transformers.js_config unsloth_fixed unsloth_version name_or_path dtype torch_dtype',
    'tokenizer_class is_llama_config n_ctx',
    // Training.
    'initializer_range attention_dropout attn_pdrop embd_pdrop resid_pdrop gradient_checkpointing pretraining_tp',
    'hidden_dropout_prob attention_probs_dropout_prob classifier_dropout',
    // Left over from the first BERT, which did not use them either.
    'directionality pooler_fc_size pooler_num_attention_heads pooler_num_fc_layers pooler_size_per_head pooler_type',
    // Heads for other tasks.
    'id2label label2id num_labels problem_type finetuning_task task_specific_params summary_activation',
    'summary_first_dropout summary_proj_to_labels summary_type summary_use_proj n_special predict_special_tokens',
    // A reranker's activation, which is read with the files of sentence-transformers.
    'sentence_transformers sbert_ce_default_activation_function',
    // How transformers runs the model, and what it returns.
    'use_cache return_dict output_attentions output_hidden_states output_past reorder_and_upcast_attn torchscript',
    'attn_implementation chunk_size_feed_forward use_bfloat16 is_decoder tf_legacy_loss tie_encoder_decoder',
    'output_scores output_logits return_dict_in_generate cache_implementation',
    // Defaults for generation, which the caller's options replace.
    'bos_token_id pad_token_id sep_token_id unk_token_id do_sample max_length max_new_tokens temperature top_k top_p',
  ]),
);

/** Settings of transformers' generate that are not applied, each with the value at which it does nothing. */
export const IDLE_SETTINGS: JsonObject = {
  diversity_penalty: 0,
  early_stopping: false,
  encoder_no_repeat_ngram_size: 0,
  encoder_repetition_penalty: 1,
  epsilon_cutoff: 0,
  eta_cutoff: 0,
  length_penalty: 1,
  min_length: 0,
  min_p: 0,
  no_repeat_ngram_size: 0,
  num_beam_groups: 1,
  num_beams: 1,
  num_return_sequences: 1,
  remove_invalid_values: false,
  renormalize_logits: false,
  typical_p: 1,
};

/**
 * Keys that change the computation, each with the one value that is supported. Most come from other architectures, whose
 * checkpoints are sometimes relabelled as Llama's.
 */
export const FIXED: JsonObject = {
  add_cross_attention: false,
  is_encoder_decoder: false,
  is_causal: true,
  pruned_heads: {},
  ...Object.fromEntries([
    ...words([
      'quantization_config compression_config quantization',
      'attn_logit_softcapping final_logit_softcapping logit_softcapping clip_qkv',
      'attention_multiplier query_pre_attn_scalar attention_chunk_size dual_chunk_attention_config',
      'scale_depth dim_model_base no_rope_layers',
    ]).map((key) => [key, null]),
    ...words([
      'embedding_multiplier residual_multiplier logits_scaling logit_scale scale_emb rotary_pct',
      'num_experts num_local_experts',
    ]).map((key) => [key, 1]),
    ...words(['alibi use_qk_norm qk_layernorm use_parallel_residual']).map((key) => [key, false]),
  ]),
};
