// Says where it listens once its model has loaded. It finishes its calls and ends on SIGTERM, or with the front end.
import { createRuntime } from 'ringlane';

const runtime = await createRuntime();
runtime.handle('softmax', { module: new URL('model.js', import.meta.url), name: 'softmax', threads: 1 });
await runtime.ready();
for (const event of ['SIGTERM', 'disconnect']) process.once(event, () => runtime.close().then(() => process.exit()));
process.send?.((await runtime.listen()).address);
