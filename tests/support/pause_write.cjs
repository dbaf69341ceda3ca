// Preloaded into a host's hook. It holds the hook just before it opens or renames (PAUSE_AT) the
// temporary file for PAUSE_FILE, creates PAUSE_GATE, and goes on PAUSE_MS after that file has changed.
const fs = require("node:fs");
const path = require("node:path");
const { PAUSE_AT, PAUSE_FILE, PAUSE_GATE, PAUSE_MS } = process.env;
const sleep = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
const inode = () => fs.statSync(PAUSE_FILE, { throwIfNoEntry: false })?.ino;
const real = fs[PAUSE_AT];

fs[PAUSE_AT] = (name, ...rest) => {
  if (String(name).includes(`.${path.basename(PAUSE_FILE)}.tmp.`)) {
    const before = inode();
    fs.writeFileSync(PAUSE_GATE, "");
    for (let waited = 0; inode() === before && waited < 4000; waited += 2) sleep(2);
    sleep(Number(PAUSE_MS));
  }
  return real(name, ...rest);
};
require("node:module").syncBuiltinESMExports();
