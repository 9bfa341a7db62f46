#!/bin/sh
# Train a published model again, as runs/NAME.safetensors. Run it again to go on after a stop.
set -eu

stage() {
    out=$1
    shift
    "$@" --out "runs/$out" --resume
}

case ${1-} in
proto-mini-imagenet)
    stage proto-mini-1 few-shot train --dataset miniImageNet --recipe tuned --optimiser muon --lr 0.005 --weight-decay 0.1 --k-train 16 --n-train 5 --q-train 1 --k-val 5 --q-val 15 --val-episodes 1000 --test-episodes 10 --epochs 12 --episodes-per-epoch 1000
    stage proto-mini-2 few-shot train --dataset miniImageNet --recipe tuned --init runs/proto-mini-1 --optimiser muon --lr 0.003 --weight-decay 0.1 --k-train 20 --n-train 5 --q-train 1 --k-val 5 --q-val 15 --val-episodes 1000 --test-episodes 10 --epochs 36 --episodes-per-epoch 1000 --blend 1 --mirror True
    few-shot convert runs/proto-mini-2 "runs/$1.safetensors"
    ;;
matching-mini-imagenet)
    # Sharp attention keeps the features varied in training. Softer attention then pools the shots.
    stage matching-mini few-shot train --method matching --dataset miniImageNet --recipe tuned --init proto-mini-imagenet --optimiser muon --lr 0.001 --weight-decay 0.1 --k-train 20 --n-train 4 --q-train 1 --k-val 5 --q-val 15 --val-episodes 2000 --test-episodes 10 --epochs 12 --episodes-per-epoch 1000 --blend 1 --learn-scale False --mirror True --temperature 0.025
    few-shot convert runs/matching-mini "runs/$1.safetensors" --temperature 0.1
    ;;
maml-mini-imagenet)
    # Dot products with the classes' means are what one step from a head of zeros computes.
    stage proto-mini-dot few-shot train --dataset miniImageNet --recipe tuned --init proto-mini-imagenet --optimiser muon --lr 0.002 --weight-decay 0.05 --k-train 20 --n-train 2 --q-train 4 --k-val 5 --q-val 15 --val-episodes 1000 --test-episodes 10 --epochs 6 --episodes-per-epoch 500 --distance dot --learn-scale False --temperature 50
    stage maml-mini few-shot train --method maml --dataset miniImageNet --recipe tuned --init runs/proto-mini-dot --n-train 3 --q-train 8 --meta-batch-size 2 --optimiser muon --lr 0.0005 --weight-decay 0.05 --q-val 15 --val-episodes 200 --test-episodes 2 --epochs 12 --episodes-per-epoch 550 --inner-lr 0.05 --inner-train-steps 3 --inner-val-steps 6 --step-losses False --zero-head True
    few-shot convert runs/maml-mini "runs/$1.safetensors"
    ;;
cifar-fs-v2)
    stage cifar-1 few-shot train --method baseline --backbone resnet12 --dataset cifar-fs --rotations True --optimiser muon --lr 0.005 --weight-decay 0.1 --k-train 128 --q-train 1 --k-val 5 --q-val 15 --val-episodes 1000 --test-episodes 10 --epochs 24 --episodes-per-epoch 500 --width 32
    stage cifar-2 few-shot train --backbone resnet12 --dataset cifar-fs --recipe tuned --init runs/cifar-1/last.safetensors --optimiser muon --lr 0.0005 --weight-decay 0.1 --k-train 16 --n-train 2 --q-train 4 --k-val 5 --q-val 15 --val-episodes 2000 --test-episodes 10 --epochs 4 --episodes-per-epoch 150 --mirror True --width 32
    few-shot convert runs/cifar-2 "runs/$1.safetensors"
    ;;
maml-omniglot-20way-v2)
    stage maml-20way-1 few-shot train --method maml --recipe tuned --init proto-omniglot --meta-batch-size 4 --alphabet-ways 5 --epochs 60 --val-episodes 300 --test-episodes 20 --inner-val-steps 3 --k 20
    stage maml-20way-2 few-shot train --method maml --recipe tuned --init runs/maml-20way-1 --meta-batch-size 4 --alphabet-ways 5 --lr 0.0015 --epochs 75 --val-episodes 300 --test-episodes 20 --inner-val-steps 3 --k 20
    few-shot convert runs/maml-20way-2 "runs/$1.safetensors" --inner-val-steps 5
    ;;
drawings-v2)
    stage drawings-v2-1 few-shot train --backbone resnet9 --recipe tuned --tidy True --image-size 48 --alphabet-ways 20 --distortion 1.2 --optimiser muon --lr 0.004 --weight-decay 0.1 --epochs 16 --init drawings --test-episodes 10
    stage drawings-v2-2 few-shot train --backbone resnet9 --recipe tuned --tidy True --image-size 48 --alphabet-ways 20 --distortion 1.2 --dotted 6 --optimiser muon --lr 0.003 --weight-decay 0.1 --epochs 36 --episodes-per-epoch 400 --init runs/drawings-v2-1 --test-episodes 10 --temperature 0.04
    few-shot convert runs/drawings-v2-2 "runs/$1.safetensors" --views 8 --neighbours 0.67
    ;;
*)
    echo "Give one of these names:" $(sed -n 's/^\([a-z0-9-]*\))$/\1/p' "$0") >&2
    exit 2
    ;;
esac
