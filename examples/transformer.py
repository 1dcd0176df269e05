"""Quantizes a pretrained text classifier for Qualcomm's HTP, with 8-bit products.

    python examples/transformer.py distilbert/distilbert-base-uncased-finetuned-sst-2-english \\
        sentences.txt -o classifier.onnx

Needs torch and transformers, and a hundred or more typical sentences, one on each line.
"""

import argparse
from pathlib import Path

import transformers

import quantry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("sentences", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--tokens", type=int, default=48, help="the length that the device takes")
    args = parser.parse_args()

    net = transformers.AutoModelForSequenceClassification.from_pretrained(args.model)
    tokens = transformers.AutoTokenizer.from_pretrained(args.model)(
        args.sentences.read_text(encoding="utf-8").splitlines(),
        padding="max_length",
        truncation=True,
        max_length=args.tokens,
        return_tensors="np",
    )
    data = {name: tokens[name] for name in ("input_ids", "attention_mask")}
    print(quantry.ptq(net, data, target="qnn-htp", bits="w8a8", widen="auto", output=args.output))


if __name__ == "__main__":
    main()
