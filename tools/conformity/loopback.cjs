// The suite's mock servers listen on every interface. Loaded before it, this holds them to loopback.
// Giving `listen` a host would make it asynchronous, and the suite reads the port at once, so this changes the bind itself.
const assert = require("node:assert");
const { Server } = require("node:net");

const bind = Server.prototype._listen2;
assert(bind, "this version of node cannot be held to loopback");
Server.prototype._listen2 = function (_address, port, _family, ...rest) {
  bind.call(this, "127.0.0.1", port, 4, ...rest);
  assert.equal(this.address().address, "127.0.0.1");
};
