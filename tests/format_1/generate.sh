#!/bin/sh
# Writes `data/`: synthetic inputs, run directories in format 1, and their predictions.
# Usage: generate.sh PYTHON, where PYTHON has commit 0675f8d installed. Never regenerate with a later commit.
set -eu
python=$1
export PYTHONDONTWRITEBYTECODE=1
cd "$(dirname "$0")"
mkdir data
cd data
mkdir -p inputs/model expected

"$python" - <<'PYTHON'
import random
from pathlib import Path

generator = random.Random(0)
nodes, edges = ["id,age,plan,risky"], ["source,target,amount,kind,date,disputed"]
for index in range(60):
    plan, risky = generator.choice(["basic", "gold", "NA"]), generator.choice(["yes", "no", "no"])
    nodes.append(f"{index:03},{generator.randint(18, 80)},{plan},{risky}")
for index in range(260):
    source, target = generator.sample(range(60), 2)
    amount, kind = generator.randint(100, 90000) / 100, generator.choice(["card", "wire", "cash"])
    date = f"2024-{1 + index // 40:02}-{1 + index % 40 // 2:02}"
    edges.append(f"{source:03},{target:03},{amount:.2f} USD,{kind},{date},{int(generator.random() < 0.3)}")
molecules = [f"C1{'C' * size}C1{tail}" for size in range(1, 9) for tail in ("", "O", "N", "C(=O)O")]
for name, lines in {
    "accounts": nodes,
    "payments": edges[:241],
    "later_payments": [edges[0], *edges[241:]],
    "molecules": ["smiles,size", *(f"{smiles},{len(smiles) / 2}" for smiles in molecules)],
}.items():
    Path(f"inputs/{name}.csv").write_text("\n".join(lines) + "\n")
PYTHON
echo "_target_: released_model.Model" > inputs/model/released_model.yaml
cat > inputs/released_model.py <<'PYTHON'
from torch import nn

from gnn_runner.nn import GATLayer


class Model(nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.layer = GATLayer(in_channels, out_channels)

    def forward(self, x, edge_index):
        return self.layer(x, edge_index)
PYTHON

cd inputs
run_command() { "$python" -m gnn_runner "$@"; }
train() {
    name=$1
    shift
    run_command "$@" trainer.max_epochs=4 "out=../runs/$name"
    run_command predict "run=../runs/$name" "to=../expected/$name.csv" trust_code=true
}
graph="dataset=generated dataset.num_nodes=80 dataset.num_edges=300"
tables="dataset=table dataset.nodes=accounts.csv dataset.edges=payments.csv readout.width=4 readout.hidden=8"
train nodes $graph model=gat model.hidden=4 model.heads=2 runs=2
train categories $tables dataset.label=risky dataset.exclude=disputed model=rgat model.hidden=2 model.heads=2
train time $tables dataset.edge_label=disputed dataset.exclude=risky dataset.time=date model=egnn_c model.hidden=2
run_command predict run=../runs/time dataset.edges=later_payments.csv to=../expected/time_later.csv
train molecules dataset=smiles dataset.path=molecules.csv dataset.label=size model=egnn_a model.hidden=2 readout.width=2
train custom $graph --config-dir . model=released_model
run_command tune $graph model=gcn model.hidden=4 trials=3 final_runs=1 trainer.max_epochs=4 out=../runs/search
run_command predict run=../runs/search/generated to=../expected/search.csv

# Remove the names of this machine and its directories.
find ../runs -name model.json -exec sed -i "s|$PWD/||" {} +
find ../runs -name 'events.out.tfevents.*' -execdir mv {} events.out.tfevents.0 \;
find ../runs -name .lock -delete
