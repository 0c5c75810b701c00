import { execFile } from 'node:child_process';
import { cpSync, existsSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { ROOT, scratchFolder } from '../support/processes.ts';
import { tool } from './python.ts';

const run = async (cwd, program, ...args) => (await promisify(execFile)(program, args, { cwd })).stdout.trim();

/** Each gives pip's argument, and may use the folder. */
const SOURCES = {
  'a path': () => join(ROOT, 'clients/python'),

  async 'a git URL'(folder) {
    cpSync(join(ROOT, 'clients'), join(folder, 'clients'), { recursive: true });
    const identity = ['-c', 'user.name=test', '-c', 'user.email=test@example.com', '-c', 'commit.gpgsign=false'];
    for (const words of [['init'], ['add', '.'], ['commit', '-m', 'Add the client']]) {
      await run(folder, 'git', ...identity, ...words);
    }
    return `git+file://${folder}#subdirectory=clients/python`;
  },

  async 'the npm package'(folder) {
    const packed = await run(
      ROOT,
      'npm',
      'pack',
      '--json',
      '--ignore-scripts',
      '--offline',
      '--pack-destination',
      folder,
    );
    await run(folder, 'tar', '-xf', JSON.parse(packed)[0].filename);
    return './package/clients/python';
  },
};

test.concurrent.for(Object.keys(SOURCES))('pip installs the typed package, alone, from %s', async (source, context) => {
  const folder = scratchFolder(context.onTestFinished);
  const target = join(folder, 'site');
  await run(folder, tool('celery', 'pip'), 'install', '--target', target, await SOURCES[source](folder));
  const program = `import idlefence, importlib.metadata as m
print(idlefence.hold.__name__, [(one.name, one.version) for one in m.distributions(path=["."])])`;
  expect(await run(target, 'python3', '-S', '-c', program)).toBe(`hold [('idlefence', '${manifest.version}')]`);
  for (const file of ['py.typed', 'celery/__init__.py']) expect(existsSync(join(target, 'idlefence', file))).toBe(true);
});
