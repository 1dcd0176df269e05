// What someone needs who was sent the page: how to feed the model, and how to make it again.

function portsSection({inputs = [], outputs = [], files = []}) {
  const ports = [
    ...inputs.map((port) => ({kind: "input", ...port})),
    ...outputs.map((port) => ({kind: "output", ...port})),
  ];
  const columns = [
    ["", "kind", (port) => port.kind],
    ["Name", "name", (port) => html("span.name", port.name)],
    ["Shape", "shape", (port) => port.shape],
    ["Integers", "type", (port) => port.type],
    ["#Scale", "scale", (port) => significant(port.scale, 9)],
    ["#Zero point", "zero_point", (port) => significant(port.zero_point, 9)],
    ["#SQNR", "sqnr_db", (port) => decibels(port.sqnr_db)],
  ].filter(([, key]) => ports.some((port) => key in port));
  const headings = columns.map(([heading]) => heading);
  const cellsOf = (port) => columns.map(([, key, show]) => key in port && show(port));
  const wroteTflite = files.some(({path}) => /\.(tflite|h)$/i.test(path));
  const hasGrids = ports.some((port) => "scale" in port);
  return html(
    "section",
    html("h2", "What goes in and comes out?"),
    remark(
      hasGrids && "An integer q stands for (q − zero point) × scale.",
      wroteTflite && " The shapes are the model's; a .tflite file has its channels last.",
    ),
    table(headings, ports.map(cellsOf)),
  );
}

const quoted = (word) =>
  /^[\w@%+=:,./-]+$|^<\w+>$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;

function callSection({command, call}) {
  const spell = ([name, value]) =>
    [name !== "model" && `--${name}`, value && quoted(value)].filter(Boolean).join(" ");
  const modelFirst = [...call].sort(([a], [b]) => (b === "model") - (a === "model"));
  const options = modelFirst.map((option) => [" ", html("span", spell(option))]);
  const line = html("pre", `quantry ${command}`, options);
  return html("section", html("h2", "How was it made?"), line);
}
