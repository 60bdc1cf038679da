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
const forNode = {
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

// A process pays for what it loads, in time and in memory. So a bundle has no comments, is in ASCII, and leaves its rarer
// part and the heavier built-in modules until they are first used. Most workers talk only to their parents.
const RARE = ['/src/group/', '/src/workers/(?!data|dossier|identity|link|stdio)', '/src/calls/(handler-pool|pool-)'];
const RARE_IN_WORKERS = [
  ...RARE,
  '/src/(regions|client|listener)[/.]',
  '/src/net/(?!network|limits|exit|ucx/fabric|ucx/shared-worker)',
];
const LATE_REQUIRE =
  /^var (\S+) = (require\('(?:\.\/\w+-rest\.cjs|node:(?:crypto|dns.*|fs\/promises|net|os|v8))'\));/gm;
const inTwoParts = (name, rare) => ({
  ...COMMONJS,
  hoistTransitiveImports: false,
  manualChunks: (id) => `${name}-${RegExp(rare.join('|')).test(id) ? 'rest' : 'core'}`,
});
const lateAndLean = (minifyWhitespace) => ({
  resolveImportMeta,
  renderChunk(code) {
    const lazy = code.replace(LATE_REQUIRE, 'var $1 = new Proxy({}, { get: (_, key) => ($1 = $2)[key] });');
    return transformSync(lazy, { minifyWhitespace, lineLimit: 200 }).code;
  },
});
const inItsOwnCore = { options: (options) => ({ ...options, preserveEntrySignatures: 'allow-extension' }) };

export default [
  // Node runs this one for both `require` and `import`, so that they share their state.
  bundle({ index: 'dist/src/index.js' }, inTwoParts('index', RARE), [lateAndLean(false), forNode]),
  // Bundlers take index.js, which can load inside either kind of bundle, and then say that it should not be there.
  bundle({ index: 'dist/src/index.js', cli: 'dist/src/cli/main.js' }),
  bundle({ 'worker-core': 'dist/src/worker.js' }, inTwoParts('worker', RARE_IN_WORKERS), [
    lateAndLean(true),
    inItsOwnCore,
  ]),
  bundle({ worker: 'dist/workers/worker.js' }, COMMONJS, [{ resolveImportMeta }]),
  bundle({ leader: 'dist/src/cli/leader.js' }),
  bundle({ progress: 'dist/workers/progress.js' }, COMMONJS),
  // Yarn's Plug'n'Play resolves `require` in a thread, but not always `import`.
  bundle({ handler: 'dist/workers/handler.js' }, COMMONJS),
];
