SIDES = (56, 28, 14, 7, 4)


def as_maps(cells):
    """Each level's (B, K, H, W) from (B, anchors, K)."""
    levels = cells.split([side * side for side in SIDES], dim=1)
    return [level.mT.unflatten(2, (side, side)) for level, side in zip(levels, SIDES, strict=True)]


def assert_same_boxes(found, boxes, scores):
    """Neighbours whose scores nearly tie may swap."""
    found = found[found[:, 4] > 0]
    assert len(found) == len(scores)
    assert ((found[:, 4] - scores).abs() <= 2e-5).all()
    for box in found:
        tied = boxes[(scores - box[4]).abs() <= 2e-5]
        assert (tied - box[:4]).abs().amax(1).min() <= 0.01
