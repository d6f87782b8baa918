"""Two ranks see each sample once an epoch, and go on from a checkpoint in mid-epoch."""

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import set_seed
from rows import Loader, check_epochs, make_loader

IS_STATEFUL = hasattr(Loader, "state_dict")


def train(is_resumed):
    set_seed(1)
    options = DataLoaderConfiguration(
        use_seedable_sampler=True, use_stateful_dataloader=IS_STATEFUL
    )
    accelerator = Accelerator(cpu=True, dataloader_config=options)
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model, optimizer, loader = accelerator.prepare(model, optimizer, make_loader())
    seen = []
    if is_resumed:
        accelerator.load_state("saved")
    for epoch in range(is_resumed, 3):
        loader.set_epoch(epoch)
        skips = is_resumed and epoch == 1 and not IS_STATEFUL
        for batch in accelerator.skip_first_batches(loader, 2) if skips else loader:
            accelerator.backward(model(batch["noise"]).sum())
            optimizer.step()
            seen.append(batch["index"].tolist())
            if len(seen) == 6 and not is_resumed:
                accelerator.save_state("saved")
    accelerator.wait_for_everyone()
    return seen


seen = train(False)
check_epochs([seen[:4], seen[4:8], seen[8:]])
assert (resumed := train(True)) == seen[6:], (resumed, seen)
print("ok")
