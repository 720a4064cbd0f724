import io

import torch
from torch import nn

from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.release import HeadSpec, digest
from cutlayer.heads import modules


class Fragile(nn.Module):
    def forward(self, x):
        return x.contiguous().view(-1, 2, 1).squeeze().view(-1, 4)[:, :, None].squeeze()


def test_a_head_stored_without_repairs_takes_one_row_and_any_memory_layout():
    program = torch.export.export(Fragile(), (torch.zeros(2, 4),), dynamic_shapes=({0: torch.export.Dim("rows")},))
    buffer = io.BytesIO()
    torch.export.save(program, buffer)
    spec = HeadSpec("default", "exported", list("abcd"), digest(buffer.getvalue()))
    head = modules.build(spec, buffer.getvalue(), FeatureSpec(4, "float32"))
    by_column = torch.arange(12.0).view(4, 3).T
    for rows in (by_column.contiguous(), by_column[:1].contiguous(), by_column):
        torch.testing.assert_close(head(rows), rows)
