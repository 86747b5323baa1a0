# How reports group the built-in methods. A method's place here also fixes its colour and marker,
# so add a new one at the end of its family.
Frozen: [zero_shot]
Fine-tuning: [finetune, ewc, lwf, mod_x, zscl, replay, magmax]
Low-rank updates and adapters: [lora, o_lora, inflora, moe_adapters, diki, lpi_plus]
Prompts: [l2p, dual_prompt, s_prompts, maple, lpi_m, lpi_p]
Controls: [first_task, sequential, joint, joint_lora]
