"""Torch's global switches and the contexts that the loop runs in hold in workers."""

import torch
from torch.utils.data import DataLoader, Dataset


class Rows(Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        ones = torch.ones(2, 2, dtype=torch.float32)
        return {
            "dtype": str(torch.tensor(0.1).dtype),
            "denormal": (torch.tensor([1e-323], dtype=torch.float64) * 1).tolist() == [0.0],
            "printed": str(torch.tensor([1 / 3])),
            "filled": str(torch.empty(2, dtype=torch.int32)),
            "autocast": str((ones @ ones).dtype),
            "grad": torch.is_grad_enabled(),
            "precision": torch.get_float32_matmul_precision(),
            "mkldnn": torch.backends.mkldnn.enabled,
            "sparse": torch.sparse.check_sparse_tensor_invariants.is_enabled(),
            "anomaly": torch.is_anomaly_enabled(),
            "engine": torch.backends.quantized.engine,
            "flash": torch.backends.cuda.flash_sdp_enabled(),
        }


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    torch.set_printoptions(precision=2)
    torch.use_deterministic_algorithms(True)
    torch.set_float32_matmul_precision("medium")
    torch.backends.mkldnn.enabled = False
    torch.backends.quantized.engine = "qnnpack"
    torch.sparse.check_sparse_tensor_invariants.enable()
    torch.autograd.set_detect_anomaly(True)
    torch.set_flush_denormal(True)
    attention = torch.nn.attention
    with torch.no_grad(), torch.autocast("cpu"), attention.sdpa_kernel(attention.SDPBackend.MATH):
        seen = list(DataLoader(Rows(), batch_size=None, num_workers=2, collate_fn=dict))
        wanted = Rows()[0]
    assert len(seen) == 2
    for row in seen:
        assert row == wanted, {key: (row[key], it) for key, it in wanted.items() if row[key] != it}
    print("ok")
