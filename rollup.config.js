// Joins the compiled modules into the few files that the package carries, because Node takes several times as long to
// load them one by one. Rollup leaves each `const` as it is, so V8 still folds them.
import { writeFileSync } from 'node:fs';
import { transformSync } from 'esbuild';

const bundle = (input, output = { chunkFileNames: 'shared-[name].js' }, plugins = []) => ({
  input,
  external: [/^node:/, 'piscina'],
  treeshake: false,
  plugins,
  output: { dir: 'dist/lib', minifyInternalExports: false, ...output },
});

const COMMONJS = { format: 'cjs', entryFileNames: '[name].cjs', chunkFileNames: '[name].cjs' };
// Rollup's own looks for a `document` first, which jsdom has.
const resolveImportMeta = (name) => (name === 'url' ? "require('node:url').pathToFileURL(__filename).href" : null);
const LATE_REQUIRE =
  /^var (\S+) = (require\('(?:\.\/worker-rest\.cjs|node:(?:crypto|dns.*|fs\/promises|net|os|v8))'\));/gm;
// Every process pays for what it loads. So its bundle is in ASCII, and loads the heavier built-in modules when it first
// uses them. It stays one file, since a process may lose the right to read any other by changing its user.
const lean = (code, options) => {
  const lazy = code.replace(LATE_REQUIRE, 'var $1 = new Proxy({}, { get: (_, key) => ($1 = $2)[key] });');
  return transformSync(lazy, options).code;
};
const forNode = {
  resolveImportMeta,
  renderChunk: (code) => lean(code, {}),
  writeBundle(_, files) {
    // An `import` of index.cjs itself would scan it for its exports, which doubles the time to load.
    const names = files['index.cjs'].exports.join(', ');
    writeFileSync(
      'dist/lib/index.mjs',
      `import { createRequire } from 'node:module';
export const { ${names} } = createRequire(import.meta.url)('./index.cjs');\n`,
    );
    // TypeScript lets both kinds of module use the types of CommonJS.
    writeFileSync('dist/types/package.json', '{ "type": "commonjs" }\n');
  },
};

// Most workers talk only to their parents, and each pays in memory too. So theirs has a second part, which is also loaded
// when it is first used.
const RARELY_IN_WORKERS = RegExp(
  [
    '/src/(group|regions|client|listener)[/.]',
    '/src/net/(?!network|limits|exit|ucx/fabric|ucx/shared-worker)',
    '/src/workers/(?!data|dossier|identity|link|stdio)',
    '/src/calls/(handler-pool|pool-)',
  ].join('|'),
);
const IN_TWO_PARTS = {
  ...COMMONJS,
  hoistTransitiveImports: false,
  manualChunks: (id) => (RARELY_IN_WORKERS.test(id) ? 'worker-rest' : 'worker-core'),
};
const forWorkers = {
  resolveImportMeta,
  options: (options) => ({ ...options, preserveEntrySignatures: 'allow-extension' }),
  renderChunk: (code) => lean(code, { minifyWhitespace: true, lineLimit: 200 }),
};

export default [
  // Node runs this one for both `require` and `import`, so that they share their state.
  bundle({ index: 'dist/src/index.js' }, COMMONJS, [forNode]),
  // Bundlers take index.js, which can load inside either kind of bundle, and then say that it should not be there.
  bundle({ index: 'dist/src/index.js', cli: 'dist/src/cli/main.js' }),
  bundle({ 'worker-core': 'dist/src/worker.js' }, IN_TWO_PARTS, [forWorkers]),
  bundle({ worker: 'dist/workers/worker.js' }, COMMONJS, [{ resolveImportMeta }]),
  bundle({ leader: 'dist/src/cli/leader.js' }),
  bundle({ progress: 'dist/workers/progress.js' }, COMMONJS),
  // Yarn's Plug'n'Play resolves `require` in a thread, but not always `import`.
  bundle({ handler: 'dist/workers/handler.js' }, COMMONJS),
];
