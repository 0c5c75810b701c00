// `npm run test:package`: installs the package outside the checkout, as its users do. It needs the npm registry.
import { execFile, spawn } from 'node:child_process';
import { createHash } from 'node:crypto';
import { cpSync, globSync, mkdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { invoke } from '../support/cli.ts';
import { useCloud } from '../support/cloud.ts';
import { ROOT, scratchFolder, startLambda, untilSound, watch } from '../support/processes.ts';
import { eventOf } from '../support/records.ts';
import { DROP } from '../support/small-comparison.ts';
import { gitUrl } from './git-url.ts';

const scene = useCloud();
const scratch = scratchFolder(afterAll);
const worker = join(scratch, 'worker');
const app = join(scratch, 'app');
const tool = (name) => join(ROOT, 'node_modules', '.bin', name);
const pinned = (name) =>
  `${name}@${JSON.parse(readFileSync(join(ROOT, 'node_modules', name, 'package.json'))).version}`;
const IMPORTS = Object.keys(manifest.exports)
  .filter((path) => !path.endsWith('.json'))
  .map((path) => join('idlefence', path));
const WITHOUT_CDK = IMPORTS.filter((name) => name !== 'idlefence/cdk');

/** Nothing of the checkout may be found through the PATH, but the Node that it has fetched. */
const PATH = process.env.PATH.split(delimiter)
  .filter((folder) => !folder.endsWith(join('node_modules', '.bin')))
  .join(delimiter);

function run(cwd, [program, ...args], env) {
  return new Promise((resolve, reject) =>
    execFile(program, args, { cwd, env: { ...process.env, PATH, ...env } }, (error, stdout) =>
      error ? reject(new Error(`${error.message}\n${stdout}`)) : resolve(stdout.trim()),
    ),
  );
}

async function install(folder, packages, env) {
  mkdirSync(folder);
  writeFileSync(join(folder, 'package.json'), '{}');
  const flags = ['--prefer-offline', '--no-audit', '--no-fund'];
  await run(folder, ['npm', 'install', ...flags, ...packages, pinned('@types/node')], env);
}

beforeAll(async () => {
  const [{ filename }] = JSON.parse(await run(ROOT, ['npm', 'pack', '--json', '--pack-destination', scratch]));
  // The build from git has only the Node that npm was started with, however old.
  const ownNode = { PATH: [dirname(process.env.npm_node_execpath ?? process.execPath), PATH].join(delimiter) };
  await Promise.all([
    install(worker, [join(scratch, filename)]),
    install(app, [`git+${gitUrl(join(scratch, 'repository'))}`, pinned('aws-cdk-lib'), pinned('constructs')], ownNode),
  ]);
  cpSync(join(import.meta.dirname, 'user', 'worker.mts'), join(worker, 'worker.mts'));
  for (const name of ['app.mts', 'app.cts']) cpSync(join(import.meta.dirname, 'user', 'app.ts'), join(app, name));
});

test('`npm pack` and a git URL install the same files', () => {
  function digests(project) {
    const cwd = join(project, 'node_modules', 'idlefence');
    const files = globSync('**', { cwd, exclude: ['node_modules/**'] }).filter((file) =>
      statSync(join(cwd, file)).isFile(),
    );
    return Object.fromEntries(
      files.map((file) => [
        file,
        createHash('sha1')
          .update(readFileSync(join(cwd, file)))
          .digest('hex'),
      ]),
    );
  }
  expect(digests(worker)).toHaveProperty([manifest.bin.idlefence]);
  expect(digests(app)).toEqual(digests(worker));
});

test('a worker installs two libraries and their types, with no emulator, native module or install script', () => {
  const { packages } = JSON.parse(readFileSync(join(worker, 'package-lock.json'), 'utf8'));
  const usersOwn = ['', 'node_modules/@types/node', 'node_modules/undici-types'];
  const installed = Object.keys(packages).filter((path) => !usersOwn.includes(path));
  expect(installed).toEqual(
    ['@types/aws-lambda', '@types/ms', 'idlefence', 'ms', 'valibot'].map((name) => `node_modules/${name}`),
  );
  expect(installed.filter((path) => packages[path].hasInstallScript)).toEqual([]);
  expect(globSync('**/{*.node,binding.gyp}', { cwd: worker })).toEqual([]);
});

describe.concurrent.for([
  ['from `npm pack`, with no CDK,', worker, WITHOUT_CDK, ['worker.mts']],
  ['from git, with the CDK,', app, IMPORTS, ['app.mts', 'app.cts']],
])('installed %s', ([, project, imports, sources]) => {
  const idlefence = (...args) => run(project, [join(project, 'node_modules', '.bin', 'idlefence'), ...args]);

  test('`idlefence demo` kills no job', async () => {
    expect(await idlefence('--version')).toBe(manifest.version);
    expect(await idlefence('demo', '--time-limit', '5m')).toMatch(/^ *Jobs killed +0 +[1-9]/m);
  });

  test('each import loads', async () => {
    const script = `for (const name of ${JSON.stringify(imports)}) console.log(Object.keys(await import(name)).length > 0)`;
    const loaded = await run(project, [process.execPath, '--input-type=module', '--eval', script]);
    expect(loaded.split('\n')).toEqual(imports.map(() => 'true'));
  });

  test.for([
    ['nodenext', 'nodenext'],
    ['bundler', 'preserve'],
  ])('each import has its types under %s resolution, with skipLibCheck off', async ([moduleResolution, module]) => {
    const all = `all-${module}.mts`;
    writeFileSync(join(project, all), imports.map((name, index) => `export * as m${index} from '${name}';\n`).join(''));
    const strict = {
      strict: true,
      skipLibCheck: false,
      noEmit: true,
      target: 'es2022',
      lib: ['es2022'],
      types: ['node'],
    };
    const config = { compilerOptions: { ...strict, module, moduleResolution }, files: [all, ...sources] };
    writeFileSync(join(project, `${module}.json`), JSON.stringify(config));
    expect(await run(project, [tool('tsc'), '--project', `${module}.json`])).toBe('');
  });
});

test('`idlefence invoke` answers with the idle instance of `idlefence local`', async () => {
  const bin = join(worker, 'node_modules', '.bin', 'idlefence');
  const args = ['local', '--json', '--idle', '1', '--busy', '1'];
  const local = watch(spawn(bin, args, { cwd: worker, env: { ...process.env, PATH } }), onTestFinished);
  const { instances, events } = JSON.parse(await local.printed(/^{/));
  const InstanceIDs = instances.filter(({ state }) => state === 'idle').map(({ id }) => id);
  expect(InstanceIDs).toHaveLength(1);
  const { status, out } = await invoke([events.SCALE_IN], { cwd: worker, cli: bin });
  expect([status, JSON.parse(out)]).toEqual([0, { InstanceIDs }]);
  local.child.kill('SIGINT');
  await local.closed;
  expect(local.err.filter((line) => /warning/i.test(line))).toEqual([]);
});

test('`idlefence simulate` compares the strategies and writes its page', async () => {
  writeFileSync(join(worker, 'drop.json'), JSON.stringify(DROP));
  const table = await run(worker, ['npx', '--no', 'idlefence', 'simulate', 'drop.json', '--seeds', '1']);
  expect(table).toMatch(/^ +idlefence +0 +0 +\d/m);
  expect(globSync('*.html', { cwd: worker })).toHaveLength(1);
});

// The CDK's NodejsFunction bundles as CommonJS by default, where `import.meta` is empty. As ESM there is no `require`.
test.for(['cjs', 'esm'])("a user's own policy claims an idle instance after it is bundled as %s", async (format) => {
  const file = join(worker, `policy.${format === 'esm' ? 'mjs' : 'cjs'}`);
  const source = "import { createHandler } from 'idlefence/policy'; export const handler = createHandler();";
  writeFileSync(join(worker, 'own-policy.mjs'), source);
  const flags = ['--bundle', '--platform=node', `--format=${format}`, `--outfile=${file}`];
  await run(worker, [tool('esbuild'), 'own-policy.mjs', ...flags]);
  const s = await scene();
  const instances = [{ id: 'i-idle' }, { id: 'i-busy', state: 'busy' }];
  await s.seed(instances);
  const policy = startLambda({ ...s.environment(), IDLEFENCE_TABLE: s.table }, onTestFinished, file);
  expect((await untilSound(policy, eventOf(instances, 2))).answer).toEqual({ InstanceIDs: ['i-idle'] });
});

test("a user's worker runs a job", async () => {
  const s = await scene();
  await s.send('hello');
  expect(await run(worker, [process.execPath, 'worker.mts'], (await s.instance('i-1')).env)).toBe('HELLO');
  expect(await s.messages()).toEqual({ visible: 0, hidden: 0, dead: 0 });
});

test.concurrent.for(['esm', 'cjs'])(
  "a user's `cdk synth` works as %s, with the package's own code as assets",
  async (format) => {
    const file = `app.${format === 'esm' ? 'mjs' : 'cjs'}`;
    await run(app, [tool('esbuild'), 'app.mts', `--format=${format}`, `--outfile=${file}`]);
    await run(app, [tool('cdk'), 'synth', '--app', `node ${file}`, '--output', format, '--quiet', '--no-notices']);
    const { Resources } = JSON.parse(readFileSync(join(app, format, 'User.template.json'), 'utf8'));
    const find = (matches) => Object.entries(Resources).find(([, resource]) => matches(resource));
    const [alias] = find(({ Type }) => Type === 'AWS::Lambda::Alias');
    const [, group] = find(({ Type }) => Type === 'AWS::AutoScaling::AutoScalingGroup');
    const [, policy] = find(({ Metadata }) => Metadata?.SamResourceId === 'FencePolicy');
    expect(group.Properties.TerminationPolicies).toEqual([{ Ref: alias }]);
    const asset = readFileSync(join(app, format, policy.Metadata['aws:asset:path'], 'index.mjs'));
    expect(asset.equals(readFileSync(join(ROOT, 'dist/lambda/termination-policy/index.mjs')))).toBe(true);
    expect(globSync('asset.*/idlefence.mjs', { cwd: join(app, format) })).toHaveLength(1);
  },
);
