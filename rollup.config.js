// Joins the compiled modules into the few files that the package carries, because Node takes several times as long to
// load them one by one. Rollup leaves each `const` as it is, so V8 still folds them.
import { writeFileSync } from 'node:fs';

const bundle = (input, output = { chunkFileNames: 'shared-[name].js' }, plugins = []) => ({
  input,
  external: [/^node:/, 'piscina'],
  treeshake: false,
  plugins,
  output: { dir: 'dist/lib', minifyInternalExports: false, ...output },
});

const COMMONJS = { format: 'cjs', entryFileNames: '[name].cjs', chunkFileNames: 'shared-[name].cjs' };
const forNode = {
  // Rollup's own looks for a `document` first, which jsdom has.
  resolveImportMeta: (name) => (name === 'url' ? "require('node:url').pathToFileURL(__filename).href" : null),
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

export default [
  // Node runs this one for both `require` and `import`, so that they share their state. So do a worker and its module.
  bundle({ index: 'dist/src/index.js', worker: 'dist/workers/worker.js' }, COMMONJS, [forNode]),
  // Bundlers take index.js, which can load inside either kind of bundle, and then say that it should not be there.
  bundle({ index: 'dist/src/index.js', cli: 'dist/src/cli/main.js' }),
  bundle({ leader: 'dist/src/cli/leader.js' }),
  bundle({ progress: 'dist/workers/progress.js' }),
  // Yarn's Plug'n'Play resolves `require` in a thread, but not always `import`.
  bundle({ handler: 'dist/workers/handler.js' }, COMMONJS),
];
