// Runs a test's function in this process. Its channel to the test never keeps it alive, except in `heard`.
import * as kit from './kit.js';

Object.assign(globalThis, kit);
const { source, arg, connect } = JSON.parse(process.argv[2]);
const { default: run } = await import(`data:text/javascript,export default ${encodeURIComponent(source)}`);
const inbox = [];
let wake;
process.on('message', (message) => {
  inbox.push(message);
  wake?.();
});
process.on('disconnect', () => process.exit(70));
process.channel.unref();

const context = {
  arg,
  tell: (value) => process.send({ told: value }),
  async heard() {
    process.channel.ref();
    while (inbox.length === 0) await new Promise((resolve) => (wake = resolve));
    process.channel.unref();
    return inbox.shift();
  },
};
if (connect) {
  context.runtime = await kit.createRuntime(connect.options);
  context.peer = await context.runtime.connect(connect.address);
  context.tell(context.peer.transport);
}
process.send({ result: await run(context) });
