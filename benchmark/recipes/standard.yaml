# Mends what makes a result of the released code wrong. The default.
model: {annotated_spans: false}
prompts: {deep: true, keep_words: true}
train: {mirror: false, noise: false, drop_last: false, mask_same_image: true}
eval: {overlap: iou}
options: {task_squash_twice: false, fusion_start: uniform}
