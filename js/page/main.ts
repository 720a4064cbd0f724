/** The phone page. Its link is /#token=…&publisher=…&model=…, and a fragment is never sent to a server. */

import * as runtime from "onnxruntime-web/wasm";
import { Client, CutlayerError, type Model, ServiceError } from "../src/index.js";
import { byId, make, say } from "./dom.js";
import { openForm } from "./form.js";
import { closePad, type OnSample, openPad } from "./pad.js";
import { clearPrediction, showModel, showResult, showSending, size } from "./view.js";

runtime.env.wasm.wasmPaths = { wasm: new URL("runtime.wasm", import.meta.url).href };
runtime.env.wasm.numThreads = 1;

const link = new URLSearchParams(location.hash.slice(1));
let model: Model | undefined;
// Counts what the user has asked for, so that a slow answer to an earlier request is dropped.
let latest = 0;

async function attempt(work: (isLatest: () => boolean) => Promise<void>): Promise<void> {
  const mine = ++latest;
  say("error");
  clearPrediction();
  try {
    await work(() => mine === latest);
  } catch (error) {
    if (mine !== latest) return;
    say("progress");
    say("error", error instanceof CutlayerError ? error.message : `The page failed: ${error}`);
    const refused = error instanceof ServiceError && error.status === 401;
    byId("connect").hidden = !refused && !byId("model").hidden;
  }
}

const predict: OnSample = (read) =>
  attempt(async (isLatest) => {
    const using = model as Model;
    const started = performance.now();
    let sent = started;
    const { sample, bytes } = await read();
    const result = await using.predict(sample, {
      topK: 3,
      onSend: ({ features: [row] }) => {
        if (!isLatest() || !row) throw new CutlayerError("The input was withdrawn.");
        sent = performance.now();
        showModel(using);
        showSending(row, bytes);
      },
    });
    if (isLatest()) showResult(result, sent - started, performance.now() - sent);
  });

async function choose(client: Client, name: string, isLatest: () => boolean): Promise<void> {
  byId("flow").hidden = byId("form").hidden = true;
  closePad();
  void model?.release();
  model = undefined;
  say("progress", `Loading ${name}…`);
  const loaded = await client.model(name, {
    onProgress: (bytes) => isLatest() && say("progress", `Loading ${name}… ${size(bytes)}`),
  });
  if (!isLatest()) return loaded.release();
  model = loaded;
  say("progress");
  showModel(model);
  byId("flow").hidden = false;
  const { input } = model.extractor;
  if (input.kind === "image") openPad(name, input, predict, () => attempt(async () => {}));
  else openForm(model.extractor, predict);
}

async function start(token: string, publisher: string, isLatest: () => boolean): Promise<void> {
  // A link travels, so it must not carry a key that can make tokens and read every job.
  if (!token.startsWith("clt_")) throw new CutlayerError("This page takes a device token, which starts with clt_.");
  const client = new Client({ url: new URL(".", location.href).href, key: token, publisher, runtime });
  const names = await client.models();
  const first = link.get("model") ?? names[0];
  if (!first) throw new CutlayerError("This token has no model to use. Publish one with `cutlayer publish`.");
  const picker = byId<HTMLSelectElement>("model");
  picker.append(...names.map((value) => make("option", { value }, value)));
  Object.assign(picker, { value: first, hidden: false });
  picker.onchange = () => {
    link.set("model", picker.value);
    history.replaceState(null, "", `#${link}`);
    void attempt((isLatest) => choose(client, picker.value, isLatest));
  };
  await choose(client, first, isLatest);
}

const connect = byId<HTMLFormElement>("connect");
connect.onsubmit = (event) => {
  event.preventDefault();
  for (const [name, value] of new FormData(connect)) link.set(name, String(value).trim());
  location.hash = `${link}`;
};
window.onhashchange = () => location.reload();

const [token, publisher] = [link.get("token"), link.get("publisher")];
if (token && publisher) void attempt((isLatest) => start(token, publisher, isLatest));
else connect.hidden = false;
