// Runs JavaScript tests in one process and the program in another: `node javascript.js tests|program`.
// Plain data is copied across. Functions and instances of classes stay where they are, behind a proxy.
"use strict";
const fs = require("fs");
const v8 = require("v8");
const vm = require("vm");
const { types } = require("util");

const isTests = process.argv[2] === "tests";
const VERDICT = 3;
const LINE = isTests ? 4 : 5;
const PROGRAM_MODULES = /^\.\/(solution|submission|program|main|index|candidate|answer)(\.c?js)?$/;
const ERRORS = { Error, TypeError, RangeError, SyntaxError, ReferenceError, EvalError, URIError };
const BUILTINS = [Object, Array, Function, Map, Set, Date, RegExp, Promise, ...Object.values(ERRORS)];
const SYMBOLS = [Symbol.iterator, Symbol.asyncIterator, Symbol.toStringTag];
const lent = [];
const handles = new Map();
const borrowed = new Map();
const realLog = console.log;
let requestCount = 0;

function giveVerdict(verdict) {
  if (isTests) fs.writeSync(VERDICT, verdict.slice(0, 300));
  process.reallyExit(0);
}

function read(size) {
  const buffer = Buffer.alloc(size);
  for (let done = 0; done < size; ) {
    const count = fs.readSync(LINE, buffer, done, size - done);
    if (!count) giveVerdict("-It ended before its tests did.");
    done += count;
  }
  return buffer;
}

function send(message) {
  const data = v8.serialize(message);
  const frame = Buffer.concat([Buffer.alloc(4), data]);
  frame.writeUInt32BE(data.length);
  for (let done = 0; done < frame.length; ) done += fs.writeSync(LINE, frame, done);
}

function receive() {
  return v8.deserialize(read(read(4).readUInt32BE()));
}

// A failure of the line must not reach the tests as an error, since a test may expect one.
function orGiveUp(action) {
  try {
    return action();
  } catch (error) {
    return giveVerdict(`-A value could not pass between the program and its tests: ${error}`);
  }
}

// The containers that one request and its answer hold. The answer brings their contents again, for they may change.
class Copies {
  constructor() {
    this.containers = [];
    this.numbers = new Map();
  }

  pack(values) {
    const items = values.map((value) => this.encode(value));
    const contents = [];
    for (let number = 0; number < this.containers.length; number++) contents.push(this.contentOf(this.containers[number]));
    return [items, contents];
  }

  unpack([items, contents]) {
    for (const [kind] of contents.slice(this.containers.length)) {
      this.add(kind === "array" ? [] : kind === "map" ? new Map() : kind === "set" ? new Set() : {});
    }
    contents.forEach(([, parts], number) => this.fill(this.containers[number], parts.map((part) => this.decode(part))));
    return items.map((item) => this.decode(item));
  }

  add(container) {
    this.numbers.set(container, this.containers.length);
    return this.containers.push(container) - 1;
  }

  contentOf(container) {
    const encode = (parts) => parts.map((part) => this.encode(part));
    if (Array.isArray(container)) return ["array", encode(Array.from(container))];
    if (types.isSet(container)) return ["set", encode([...container])];
    if (types.isMap(container)) return ["map", encode([...container].flat())];
    return ["object", encode(Object.entries(container).flat())];
  }

  fill(container, parts) {
    const before = this.partsOf(container);
    if (before.length === parts.length && before.every((part, index) => Object.is(part, parts[index]))) return;
    if (Array.isArray(container)) {
      container.length = parts.length;
      parts.forEach((part, index) => (container[index] = part));
    } else if (types.isSet(container)) {
      container.clear();
      parts.forEach((part) => container.add(part));
    } else if (types.isMap(container)) {
      container.clear();
      for (let index = 0; index < parts.length; index += 2) container.set(parts[index], parts[index + 1]);
    } else {
      Object.keys(container).forEach((key) => delete container[key]);
      for (let index = 0; index < parts.length; index += 2) {
        const field = { value: parts[index + 1], enumerable: true, writable: true, configurable: true };
        Object.defineProperty(container, String(parts[index]), field);
      }
    }
  }

  partsOf(container) {
    if (Array.isArray(container) || types.isSet(container)) return Array.from(container);
    return (types.isMap(container) ? [...container] : Object.entries(container)).flat();
  }

  encode(value) {
    if (typeof value === "symbol") return ["symbol", SYMBOLS.indexOf(value)];
    if (Object(value) !== value) return value;
    if (handles.has(value)) return handles.get(value);
    if (this.numbers.has(value)) return ["copy", this.numbers.get(value)];
    const builtin = BUILTINS.findIndex((type) => type === value || type.prototype === value);
    if (builtin >= 0) return ["builtin", builtin, typeof value === "function" && value !== Function.prototype];
    if (types.isDate(value) || types.isRegExp(value) || ArrayBuffer.isView(value)) return ["data", value];
    if (types.isBoxedPrimitive(value)) return this.encode(value.valueOf());
    const prototype = Object.getPrototypeOf(value);
    if (types.isNativeError(value)) {
      return ["error", String(value.name), String(value.message), this.encode(prototype), this.encode({ ...value })];
    }
    const isContainer = Array.isArray(value) || types.isSet(value) || types.isMap(value);
    if (isContainer || ([Object.prototype, null].includes(prototype) && isData(value))) return ["copy", this.add(value)];
    const kind = typeof value === "function" ? "function" : types.isPromise(value) ? "promise" : "object";
    handles.set(value, ["lent", lent.push(value) - 1, kind]);
    return handles.get(value);
  }

  decode(item) {
    if (Object(item) !== item) return item;
    const [tag, first, second, third, fourth] = item;
    if (tag === "copy") return at(this.containers, first);
    if (tag === "yours") return at(lent, first);
    if (tag === "symbol") return SYMBOLS[Number(first)] ?? Symbol();
    if (tag === "data" && (types.isDate(first) || types.isRegExp(first) || ArrayBuffer.isView(first))) return first;
    // The tests take only the prototypes, which end the chain of a proxy, since Function would run any text.
    if (tag === "builtin") return second ? (isTests && first === 2 ? undefined : at(BUILTINS, first)) : prototypeOf(first);
    if (tag === "error") return makeError(first, second, this.decode(third), this.decode(fourth));
    if (tag === "lent") return borrow(Number(first), second);
    throw new TypeError("not a value");
  }
}

function at(list, index) {
  if (!Number.isInteger(index) || index < 0 || index >= list.length) throw new RangeError("no such value");
  return list[index];
}

function prototypeOf(index) {
  return at(BUILTINS, index).prototype;
}

// An object with methods or getters has state that a copy would lose.
function isData(object) {
  const fields = Object.getOwnPropertyDescriptors(object);
  return Reflect.ownKeys(fields).every((key) => "value" in fields[key] && typeof fields[key].value !== "function");
}

function makeError(name, message, prototype, fields) {
  const error = Object.assign(new Error(message), fields);
  Object.setPrototypeOf(error, prototype);
  if (isTests) Object.defineProperty(error, Symbol.toPrimitive, { value: Error.prototype.toString });
  return Object.defineProperty(error, "name", { value: name, writable: true, configurable: true });
}

function borrow(handle, kind) {
  if (!borrowed.has(handle)) {
    const proxy = new Proxy(kind === "function" ? function () {}.bind() : {}, {
      apply: (_, self, parameters) => ask("apply", proxy, isTests || handles.has(self) ? self : undefined, ...parameters),
      construct: (_, parameters) => ask("construct", proxy, ...parameters),
      get: (_, key) => (isTests ? getForTests(proxy, key) : ask("get", proxy, key)),
      set: (_, key, value) => ask("set", proxy, key, value),
      has: (_, key) => ask("has", proxy, key),
      ownKeys: () => ask("keys", proxy),
      getPrototypeOf: () => ask("prototype", proxy),
      getOwnPropertyDescriptor: (_, key) =>
        ask("keys", proxy).includes(key) ? { value: proxy[key], enumerable: true, configurable: true } : undefined,
    });
    handles.set(proxy, ["yours", handle]);
    const settle = (resolve) => setImmediate(() => resolve((async () => ask("await", proxy))()));
    borrowed.set(handle, kind === "promise" ? new Promise(settle) : proxy);
  }
  return borrowed.get(handle);
}

function getForTests(proxy, key) {
  // A result must not choose the plain value that it is compared as. Only `String(result)` asks it.
  if (key === Symbol.toPrimitive && !testedClass(proxy)) {
    return (hint) => (hint === "string" ? String(proxy.toString()) : "[object Object]");
  }
  if (key === "toJSON" && !testedClass(proxy) && !mentions("toJSON")) return undefined;
  if (typeof key === "symbol" && !SYMBOLS.includes(key)) return undefined;
  // A result that only claims to be an array or a string must not judge what it contains.
  if (["includes", "startsWith", "endsWith", "every"].includes(key) && !testedClass(proxy)) return undefined;
  if (typeof proxy === "function" && ["call", "apply", "bind"].includes(key)) return Function.prototype[key];
  return ask("get", proxy, key);
}

let testedClass = () => false;
let mentions = () => false;

const OPERATIONS = {
  apply: (target, self, ...parameters) => Reflect.apply(target, self, parameters),
  construct: (target, ...parameters) => Reflect.construct(target, parameters),
  get: (target, key) => target[key],
  set: (target, key, value) => Reflect.set(target, key, value),
  has: (target, key) => key in target,
  keys: (target) => Object.keys(target),
  prototype: (target) => Object.getPrototypeOf(target),
  await: (promise) => promise,
  run: (code) => {
    Object.assign(globalThis, { require, module: { exports: {} } });
    globalThis.exports = globalThis.module.exports;
    vm.runInThisContext(code, "program");
  },
  defined: (...names) => names.filter((name) => OPERATIONS.isDefined(name)),
  isDefined: (name) => {
    try {
      return OPERATIONS.lookUp(name) !== undefined;
    } catch {
      return false;
    }
  },
  lookUp: (name) => vm.runInThisContext(`typeof ${name} === "undefined" ? module.exports.${name} : ${name}`),
  exported: () => globalThis.module.exports,
  capture: (log) => void (console.log = log ?? realLog),
};

// The program may call the tests' callbacks and use their objects, but not climb from those to anything else.
function isAllowed(operation, [target, key]) {
  if (handles.get(target)?.[0] !== "lent") return false;
  if (operation === "get" || operation === "set") {
    if (typeof key !== "string" && typeof key !== "symbol") return false;
    const isInherited = key in Function.prototype && !["length", "name"].includes(key);
    return !isInherited && key !== "prototype" && (operation === "get" || typeof target[key] !== "function");
  }
  return ["apply", "construct", "has", "keys"].includes(operation);
}

function perform(operation, parameters) {
  if (!isTests || isAllowed(operation, parameters)) return OPERATIONS[operation](...parameters);
  if (operation === "prototype") return Object.prototype;
  if (operation !== "get") throw new TypeError(`the program cannot use ${operation} on a value of the tests`);
}

function serve([operation, message], { mayWait }) {
  const copies = new Copies();
  const parameters = orGiveUp(() => copies.unpack(message));
  const answer = (outcome) => (value) => orGiveUp(() => send([outcome, copies.pack([value])]));
  try {
    const result = perform(operation, parameters);
    if (mayWait && operation === "await") return result.then(answer("returned"), answer("threw"));
    answer("returned")(result);
  } catch (error) {
    answer("threw")(error);
  }
}

let sharedLog = realLog;

function ask(operation, ...parameters) {
  requestCount++;
  if (isTests && console.log !== sharedLog) {
    sharedLog = console.log;
    ask("capture", sharedLog === realLog ? undefined : sharedLog);
  }
  const copies = new Copies();
  orGiveUp(() => send([operation, copies.pack(parameters)]));
  for (;;) {
    const [kind, message] = orGiveUp(() => [...receive()]);
    if (kind === "returned" || kind === "threw") {
      const [value] = orGiveUp(() => copies.unpack(message));
      if (kind === "threw") throw value;
      return value;
    }
    serve([kind, message], { mayWait: false });
  }
}

async function runProgram() {
  // A rejection reaches the tests when they wait for it.
  process.on("unhandledRejection", () => {});
  for (;;) {
    const waiting = serve(receive(), { mayWait: true });
    if (waiting) await waiting;
  }
}

function runTests() {
  const job = JSON.parse(fs.readFileSync("job", "utf8"));
  fs.unlinkSync("job");
  let hasEnded = false;
  const fail = (error) => giveVerdict(`-${String(error).split("\n")[0]}`);
  process.on("uncaughtException", fail);
  ask("run", job.program);

  const words = [...new Set(job.tests.match(/[A-Za-z_$][\w$]*/g))];
  const open = words.filter((word) => word === job.entryPoint || !(word in globalThis));
  const names = ask("defined", ...open).filter((name) => open.includes(name));
  const classes = names.filter((name) => [`new ${name}`, `instanceof ${name}`, `${name}.`].some((use) => job.tests.includes(use)));
  mentions = (word) => words.includes(word);
  testedClass = (proxy) => {
    const constructor = ask("get", proxy, "constructor");
    return handles.has(constructor) && classes.includes(ask("get", constructor, "name"));
  };
  for (const name of names) {
    const set = (value) => Object.defineProperty(globalThis, name, { value, writable: true });
    Object.defineProperty(globalThis, name, { get: () => ask("lookUp", name), set, configurable: true });
  }
  const importProgram = () => {
    const exported = ask("exported");
    return typeof exported === "function" ? exported : Object.fromEntries(names.map((name) => [name, ask("lookUp", name)]));
  };
  const given = { assert: () => require("assert"), describe: () => require("node:test").describe };
  Object.assign(given, { it: () => require("node:test").it, test: () => require("node:test").test });
  for (const [name, get] of Object.entries(given)) {
    if (name !== job.entryPoint && (name === "assert" || !names.includes(name))) {
      Object.defineProperty(globalThis, name, { get, set() {}, configurable: true });
    }
  }
  // Node's own console.assert only prints.
  console.assert = (holds) => holds || giveVerdict("-Error: Assertion failed");

  const requestsBefore = requestCount;
  const realExit = process.exit;
  process.exit = (status) => ((hasEnded = true), realExit(status));
  const scope = { exports: {} };
  const requireForTests = Object.assign((name) => (PROGRAM_MODULES.test(name) ? importProgram() : require(name)), { main: scope });
  // Every other listener, such as that of node:test, has its say on the status first.
  const emit = process.emit;
  process.emit = function (event, ...rest) {
    const result = emit.call(this, event, ...rest);
    if (event !== "exit") return result;
    if (!hasEnded || process.exitCode) giveVerdict("-A test failed, or did not end.");
    return giveVerdict(job.tests && requestCount === requestsBefore ? "?" : "+");
  };
  const source = `(async (require, module, exports) => {${job.helpers}\n;{${job.tests}\n}})`;
  vm.runInThisContext(source, "tests")(requireForTests, scope, scope.exports).then(() => (hasEnded = true), fail);
}

if (isTests) runTests();
else runProgram();
