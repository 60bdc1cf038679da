// Answers the front end's calls. Its handler keeps it alive for as long as the front end stays connected.
import { createRuntime } from 'ringlane';

const runtime = await createRuntime();
runtime.handle('softmax', { module: new URL('model.js', import.meta.url), name: 'softmax', threads: 1 });
await runtime.connect(process.argv[2]);
