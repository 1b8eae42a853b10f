// Answers one SQL query with Perfetto's own trace processor, in its WebAssembly build.
//
// usage: node trace_processor.js ENGINE_FOLDER TRACE SQL
// Prints the rows as a JSON array of arrays.
"use strict";

const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const METHOD = { append: 1, finalize: 2, query: 3 };
const FIELD = { appendData: 101, queryArguments: 103, appendResult: 201, queryResult: 203 };
const CELL = { integer: 2, real: 3, text: 4 };

function varint(number) {
  const bytes = [];
  for (; number > 127; number = Math.floor(number / 128)) bytes.push((number % 128) + 128);
  return Buffer.from([...bytes, number]);
}

function numberField(field, number) {
  return Buffer.concat([varint(field * 8), varint(number)]);
}

function bytesField(field, bytes) {
  return Buffer.concat([varint(field * 8 + 2), varint(bytes.length), bytes]);
}

class Reader {
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  get isDone() {
    return this.at >= this.bytes.length;
  }

  varint() {
    let value = 0n;
    for (let shift = 0n; ; shift += 7n) {
      const byte = this.bytes[this.at++];
      value |= BigInt(byte & 127) << shift;
      if (byte < 128) return Number(BigInt.asIntN(64, value));
    }
  }

  take(length) {
    this.at += length;
    return this.bytes.subarray(this.at - length, this.at);
  }
}

/** The values of one field in any number of messages. */
function valuesOf(wanted, messages) {
  const values = [];
  for (const reader of messages.map((message) => new Reader(message))) {
    while (!reader.isDone) {
      const key = reader.varint();
      const fixedLength = { 1: 8, 5: 4 }[key & 7];
      const value = (key & 7) === 0 ? reader.varint() : reader.take(fixedLength ?? reader.varint());
      if (key >> 3 === wanted) values.push(value);
    }
  }
  return values;
}

/** The bundle expects to be a web worker, so it gets the few globals of one that it uses. */
async function startEngine(folder) {
  const contents = (url) => fs.readFileSync(path.join(folder, path.basename(url)));
  const worker = {
    ...{
      WebAssembly,
      TypeError,
      Uint8Array,
      TextDecoder,
      TextEncoder,
      URL,
      crypto,
      performance,
      setTimeout,
      clearTimeout,
    },
    console: new console.Console(process.stderr),
    WorkerGlobalScope: class {},
    location: { href: "file:///" },
    fetch: async (url) => new Response(contents(url), { headers: { "content-type": "application/wasm" } }),
    XMLHttpRequest: class {
      open(method, url) {
        this.response = new Uint8Array(contents(url)).buffer;
      }
      send() {}
    },
  };
  worker.self = worker;
  vm.runInNewContext(contents("engine_bundle.js").toString(), worker);

  let replies = [];
  const port = { postMessage: (bytes) => replies.push(Buffer.from(bytes)) };
  worker.onmessage({ data: port });
  while (!port.onmessage) await new Promise((resolve) => setTimeout(resolve, 20));

  let sequence = 0;
  return (method, payload = Buffer.alloc(0)) => {
    replies = [];
    port.onmessage({
      data: bytesField(1, Buffer.concat([numberField(1, sequence++), numberField(2, method), payload])),
    });
    return valuesOf(1, [Buffer.concat(replies)]);
  };
}

function failOnError(results) {
  const [error] = valuesOf(2, results).filter((text) => text.length > 0);
  if (error) throw new Error(error.toString());
  return results;
}

function cellsOf(batch) {
  const joined = (field) => Buffer.concat(valuesOf(field, [batch]));
  const [integers, reals] = [new Reader(joined(2)), new Reader(joined(3))];
  const texts = joined(5).toString().split("\0").values();
  const next = {
    [CELL.integer]: () => integers.varint(),
    [CELL.real]: () => reals.take(8).readDoubleLE(),
    [CELL.text]: () => texts.next().value,
  };
  return [...joined(1)].map((kind) => next[kind]?.() ?? null);
}

async function main([folder, tracePath, sql]) {
  const call = await startEngine(folder);
  for await (const piece of fs.createReadStream(tracePath, { highWaterMark: 1 << 22 })) {
    failOnError(valuesOf(FIELD.appendResult, call(METHOD.append, bytesField(FIELD.appendData, piece))));
  }
  call(METHOD.finalize);

  const query = bytesField(FIELD.queryArguments, bytesField(1, Buffer.from(sql)));
  const results = failOnError(valuesOf(FIELD.queryResult, call(METHOD.query, query)));
  const width = valuesOf(1, results.slice(0, 1)).length;
  const cells = valuesOf(3, results).flatMap(cellsOf);
  const rows = Array.from({ length: cells.length / width }, (_, row) => cells.slice(row * width, (row + 1) * width));
  console.log(JSON.stringify(rows));
}

main(process.argv.slice(2));
