// The table of options, in the order in which help shows them.
#include "api/task.h"

enum {
    PTQ = QY_FOR_PTQ,
    QAT = QY_FOR_QAT,
    EVAL = QY_FOR_EVAL,
    RUN = QY_FOR_RUN,
    CONVERT = QY_FOR_CONVERT,
    INSPECT = QY_FOR_INSPECT,
    TARGETS = QY_FOR_TARGETS,
    FITS = PTQ | QAT,
    READS_DATA = FITS | EVAL | RUN,
    READS_MODEL = READS_DATA | CONVERT | INSPECT,
};

static const char model[] = "Model", data[] = "Data", preprocessing[] = "Preprocessing",
                  target[] = "Target", calibration[] = "Calibration", training[] = "Training",
                  mixing[] = "Mixed precision", results[] = "Results", machine[] = "Machine";

#define INTO(parser, field) qy_parse_##parser, offsetof(qy_task, field), sizeof((qy_task *)0)->field

// clang-format off
const qy_option qy_options[] = {
    {{"model", "FILE", model, "the model: .onnx, .pt2 or .tflite", .is_path = true},
     READS_MODEL, INTO(model, model), .required_by = READS_MODEL},
    {{"against", "FILE", model, "the float model to compare with", .is_path = true},
     EVAL, INTO(model, against), .excludes = "codes"},
    {{"outputs", "NAME,...", model, "cut the graph at these tensors or nodes", .repeats = true},
     READS_MODEL, INTO(names, outputs)},
    {{"split-outputs", NULL, model, "give the parts of a joined output, such as boxes and scores, "
      "each on its own grid"},
     READS_MODEL, INTO(switch, split_outputs)},
    {{"state", "OUT=IN", model, "feed an output back into an input, sample after sample",
      .repeats = true},
     READS_DATA | INSPECT, INTO(state, states)},
    {{"variables", NULL, model, "keep each --state inside a .tflite file, as a variable"},
     FITS, INTO(switch, variables), .needs = "state"},
    {{"shape", "[IN=]1x3x96x96", model, "an input's sizes, where the model leaves them open and "
      "no data gives them", .repeats = true},
     READS_MODEL, INTO(shape, shapes)},

    {{"data", "PATH", data, "samples: .npy, .npz, idx or CSV, gzipped or not; a folder of "
      "pictures or sound; a list of files", .is_path = true},
     READS_DATA, INTO(data, data), .required_by = READS_DATA},
    {{"labels", "PATH", data, "a class or target values for each sample; a folder per class "
      "needs none", .is_path = true},
     FITS | EVAL, INTO(data, labels)},
    {{"no-labels", NULL, data, "do not take the data's folders or columns for its classes"},
     FITS | EVAL, INTO(switch, no_labels), .excludes = "labels"},
    {{"eval", "PATH", data, "samples to score on, which never steer anything", .is_path = true},
     FITS, INTO(data, eval)},
    {{"eval-labels", "PATH", data, "their labels", .is_path = true},
     FITS, INTO(data, eval_labels), .needs = "eval"},
    {{"samples", "N", data, "use only this many (default: all)"},
     EVAL | RUN, INTO(integer, fit.samples), 1, 1e12},
    {{"codes", NULL, data, "the data already holds the integers of the model's inputs"},
     EVAL | RUN, INTO(switch, preprocess.codes)},

    {{"scale", "X", preprocessing, "inputs become (x * scale - mean) / std; 1/255 is valid"},
     READS_DATA, INTO(scale, preprocess.scale), .excludes = "codes"},
    {{"mean", "X,...", preprocessing, "one, or one for each channel"},
     READS_DATA, INTO(mean, preprocess.mean), .excludes = "codes"},
    {{"std", "X,...", preprocessing, "one, or one for each channel"},
     READS_DATA, INTO(std, preprocess.std), .excludes = "codes"},
    {{"resize", "SIZE", preprocessing, "scale pictures: their shorter side to N, or both to HxW"},
     READS_DATA, INTO(resize, preprocess.resize)},
    {{"crop", "SIZE", preprocessing, "then cut N by N, or HxW, from their centre"},
     READS_DATA, INTO(crop, preprocess.crop)},
    {{"letterbox", NULL, preprocessing, "fit pictures into the input's size, or that of --resize, "
      "keeping their aspect, on grey"},
     READS_DATA, INTO(switch, preprocess.letterbox), .excludes = "crop"},
    {{"keep-depth", NULL, preprocessing, "16-bit PNG keeps its values, from 0 to 65535"},
     READS_DATA, INTO(switch, preprocess.keep_depth)},
    {{"bgr", NULL, preprocessing, "give pictures to the model as blue, green, red"},
     READS_DATA, INTO(switch, preprocess.bgr)},
    {{"sample-rate", "HZ", preprocessing, "refuse sound at any other rate"},
     READS_DATA, INTO(integer, preprocess.sample_rate), 1, 1e9},
    {{"length", "N", preprocessing, "cut sound to N samples, or pad it with silence"},
     READS_DATA, INTO(integer, preprocess.length), 1, 1 << 28},
    {{"mono", NULL, preprocessing, "take the mean of a sound's channels"},
     READS_DATA, INTO(switch, preprocess.mono)},

    {{"target", "NAME", target, "one that `quantry targets` lists, or a YAML file of your own "
      "(default: onnxruntime)"},
     FITS | EVAL | INSPECT, INTO(text, rules.target)},
    {{"target", "NAME", target, "make a quantized model obey this target too"},
     CONVERT, INTO(text, rules.target)},
    {{"target", "NAME", target, "the target whose file to print"},
     TARGETS, INTO(text, rules.target)},
    {{"bits", "wNaM", target, "widths of weights and activations, as in w4a8 (default: the "
      "target's)"},
     FITS | INSPECT, INTO(widths, rules.widths)},
    {{"block-size", "N", target, "a scale for each N weights, instead of each channel"},
     FITS | INSPECT, INTO(integer, rules.block_size), 1, QY_MAX_BLOCK},
    {{"cache-bits", "N", target, "the width of attention's keys and values (default: the "
      "activations')"},
     FITS | INSPECT, INTO(integer, fit.cache_bits), 2, QY_MAX_BITS},
    {{"recipe", "FILE", target, "rules for parts of the model", .is_path = true},
     FITS | INSPECT, INTO(text, rules.recipe)},
    {{"format", "onnx|pt2|tflite", target, "obey this format's own rules, though no output file "
      "has it", .repeats = true},
     FITS | INSPECT, INTO(another, formats)},

    {{"samples", "N", calibration, "how many samples to calibrate on (default: 512)"},
     FITS, INTO(integer, fit.samples), 1, 1e12},
    {{"effort", "fast|normal|best", calibration, "fast finds ranges and changes no weight; normal "
      "(default) also corrects them; best learns their rounding"},
     FITS, INTO(choice, fit.effort), QY_EFFORT_FAST},
    {{"calibrator", "minmax|percentile|mse|entropy", calibration, "how a range is chosen "
      "(default: by the effort)"},
     FITS, INTO(choice, fit.calibrator), QY_CALIBRATE_MINMAX},
    {{"seed", "N", calibration, "the same seed and threads give the same file (default: 0)"},
     FITS, INTO(integer, fit.seed), 0, 0x1p53},
    {{"without", "METHOD,...", calibration, "leave methods out, to see what they contribute",
      .repeats = true},
     FITS, INTO(methods, fit.without)},
    {{"no-diagnosis", NULL, calibration, "do not look for the costliest tensors"},
     FITS, INTO(switch, no_diagnosis)},

    {{"widen", "none|auto", mixing, "auto: give 16 bits to the tensors that need them, and keep "
      "most products at --bits"},
     FITS, INTO(choice, goal.widen)},
    {{"min-sqnr", "DB", mixing, "widen the fewest tensors that give the worst output this SQNR"},
     FITS, INTO(real, goal.min_sqnr_db), 1e-9, 200, .excludes = "max-size"},
    {{"max-drop", "POINTS", mixing, "or that lose at most this much accuracy, or of the --metric; "
      "without labels, agreement with the float model"},
     FITS, INTO(real, goal.max_drop), 0, 100, .excludes = "max-size"},
    {{"max-size", "BYTES", mixing, "choose the weights' widths for a budget, as in 250k or 1.5MiB"},
     FITS, INTO(size, goal.max_size)},
    {{"save-recipe", "FILE", mixing, "write the widths as a recipe", .is_path = true},
     FITS, INTO(text, save_recipe)},

    {{"epochs", "X", training, "passes over the data"},
     QAT, INTO(real, fit.epochs), 1e-9, 1e6, .excludes = "steps"},
    {{"steps", "N", training, "or the number of batches"},
     QAT, INTO(integer, fit.steps), 1, 1e12},
    {{"batch", "N", training, "samples in a step, over all ranks"},
     QAT, INTO(integer, fit.batch), 1, 1 << 20},
    {{"lr", "X", training, "the peak learning rate, between warm-up and cosine decay"},
     QAT, INTO(rate, fit.rate), 0, 1e30},
    {{"optimizer", "sgd|adamw", training, "SGD has momentum"},
     QAT, INTO(choice, fit.optimizer), QY_OPTIMIZER_SGD},
    {{"loss", "distill|ce|mse", training, "follow the float model, which needs no labels; "
      "cross-entropy; squared error"},
     QAT, INTO(choice, fit.loss), QY_LOSS_DISTILL},
    {{"bn", "train|freeze|fold", training, "BatchNorm uses each batch's statistics; its running "
      "ones; or is folded beforehand"},
     QAT, INTO(choice, fit.norm), QY_NORM_TRAIN},
    {{"ranges", "ema|learn|fixed", training, "a moving average; learned step sizes; as calibrated"},
     QAT, INTO(choice, fit.ranges), QY_RANGES_EMA},
    {{"keep", "best|last", training, "best (default) is judged on samples held out of the data"},
     QAT, INTO(choice, fit.keep), QY_KEEP_BEST},
    {{"no-shuffle", NULL, training, "take the samples in their order"},
     QAT, INTO(switch, fit.no_shuffle)},
    {{"flip", NULL, training, "mirror half of the pictures"},
     QAT, INTO(switch, fit.flip)},
    {{"shift", "N", training, "move pictures by up to N pixels"},
     QAT, INTO(integer, fit.shift), 0, 4096},
    {{"checkpoint", "DIR", training, "save the whole state there, on the way and at Ctrl-C",
      .is_path = true},
     QAT, INTO(text, fit.checkpoint)},
    {{"checkpoint-every", "N", training, "steps between checkpoints"},
     QAT, INTO(integer, fit.checkpoint_every), 1, 1e12, .needs = "checkpoint"},
    {{"resume", NULL, training, "go on from the checkpoint, if there is one"},
     QAT, INTO(switch, fit.resume), .needs = "checkpoint"},

    {{"output", "FILE", results, "the model to write: .onnx, .pt2, .tflite, .h for firmware, or Qualcomm's .encodings",
      .repeats = true, .is_path = true},
     FITS | CONVERT, INTO(another, files)},
    {{"output", "FILE", results, "an .npz of the outputs by name, sample axis first",
      .is_path = true},
     RUN, INTO(another, files), .required_by = RUN},
    {{"also", "MODEL=FILE", results, "quantize another export of the model alike, such as a decode "
      "graph; :IN=1x1 after it fixes an input's sizes", .repeats = true},
     FITS, INTO(further, further)},
    {{"dump", "FILE", results, "an .npz of every tensor's integers, for a .tflite model",
      .is_path = true},
     RUN, INTO(text, dump)},
    {{"io", "int|float|uint8", results, "the inputs and outputs of a .tflite file (default: int)"},
     FITS | CONVERT, INTO(choice, io)},
    {{"metric", "top1|miou|cosine|si-sdr|perplexity|map", results, "score both models by this too; "
      "--max-drop and --keep best then use it"},
     FITS | EVAL, INTO(metric, metric)},
    {{"head", "yolov5|yolov8|yolov10|yolox", results, "how --metric map reads the outputs "
      "(default: by their shapes)"},
     FITS | EVAL, INTO(choice, head), QY_YOLOV5, .needs = "metric"},
    {{"report", "FILE", results, "an HTML page: what was lost, where, and what runs on the NPU",
      .is_path = true},
     FITS | EVAL | INSPECT, INTO(text, report)},
    {{"title", "TEXT", results, "what the summary and the report call the model"},
     FITS | EVAL | INSPECT, INTO(text, title)},
    {{"layers", NULL, results, "list the error at every layer, as a report does"},
     FITS, INTO(switch, layers)},
    {{"layers", NULL, results, "list the error at every layer, as a report does"},
     EVAL, INTO(switch, layers), .needs = "against"},

    {{"threads", "N", machine, "default: one for each core"},
     READS_MODEL, INTO(integer, fit.threads), 1, 1024},
    {{"device", "cpu|cuda", machine, "cuda runs the model on an NVIDIA GPU (default: cpu)"},
     READS_DATA, INTO(choice, device)},
    {{"precision", "auto|f32", machine, "f32 keeps fitting off the int8 and bf16 units"},
     FITS, INTO(choice, fit.only_f32)},
    {{NULL}},
};
// clang-format on

_Static_assert(QY_COUNT(qy_options) <= QY_MAX_OPTIONS, "a task has a flag for each option");
