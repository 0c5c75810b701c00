import { execFile } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join, relative } from 'node:path';
import { afterAll } from 'vitest';
import { LOCAL_ACCOUNT, loopbackEnvironment } from '../../lib/local/environment.ts';
import { perform, startQueryServer } from '../../lib/local/servers/query-server.ts';
import { installed } from '../opinions/tools.ts';
import { ROOT, scratchFolder } from '../support/processes.ts';

const tools = installed('opentofu');
export const PLUGINS = join(tools, 'plugins');
export const MODULE = join(ROOT, 'examples', 'terraform', 'fence');
export const scratch = scratchFolder(afterAll);

const identity = { Account: LOCAL_ACCOUNT, Arn: `arn:aws:iam::${LOCAL_ACCOUNT}:user/local`, UserId: 'local' };
const sts = await startQueryServer(perform({ GetCallerIdentity: () => identity }));
afterAll(() => sts.stop());

/** Gives what OpenTofu printed. A failure has that as its `stdout`. */
export function tofu(cwd, ...args) {
  const env = { ...loopbackEnvironment(), AWS_ENDPOINT_URL_STS: sts.url, TF_CLI_CONFIG_FILE: '/dev/null' };
  return new Promise((resolve, reject) =>
    execFile(join(tools, 'bin', 'tofu'), args, { cwd, env, maxBuffer: 2 ** 28 }, (error, stdout) =>
      error ? reject(Object.assign(error, { stdout, message: `${error.message}\n${stdout}` })) : resolve(stdout),
    ),
  );
}

export const init = (folder) => tofu(folder, 'init', '-no-color', '-input=false', `-plugin-dir=${PLUGINS}`);

/** Starts a user's project that calls the module once for each entry of `fences`, with those variables. */
export async function project(name, fences, source = relative(join(scratch, name), MODULE)) {
  const folder = join(scratch, name);
  mkdirSync(folder, { recursive: true });
  const calls = Object.entries(fences).map(([id, given]) => [
    id,
    { source, name: id, group_name: 'workers', ...given },
  ]);
  const output = Object.keys(fences).map((id) => [id, { value: `\${module.${id}}` }]);
  const main = { module: Object.fromEntries(calls), output: Object.fromEntries(output) };
  writeFileSync(join(folder, 'main.tf.json'), JSON.stringify(main));
  await init(folder);
  return folder;
}

/** Stands for what only an apply can tell. */
export const UNKNOWN = '(known after apply)';

function withUnknowns(known, unknown) {
  if (unknown === true) return UNKNOWN;
  if (typeof unknown !== 'object' || typeof known !== 'object' || known === null) return known;
  const filled = Object.entries(unknown).map(([key, inner]) => [key, withUnknowns(known[key], inner)]);
  return Object.assign(structuredClone(known), Object.fromEntries(filled));
}

/** Plans the project. The result gives what one of its modules would create, and that module's outputs. */
export async function plan(folder) {
  await tofu(folder, 'plan', '-no-color', '-input=false', '-out=plan');
  const { resource_changes, output_changes, prior_state } = JSON.parse(await tofu(folder, 'show', '-json', 'plan'));
  return (id) => {
    const address = `module.${id}`;
    // Data sources that could be read during the plan are not among its changes.
    const read = prior_state.values.root_module.child_modules.find((module) => module.address === address).resources;
    const changed = resource_changes
      .filter(({ module_address }) => module_address === address)
      .map(({ type, name, change }) => ({ type, name, values: withUnknowns(change.after, change.after_unknown) }));
    const resources = [...read, ...changed];
    const all = (type, name) =>
      resources.filter((one) => one.type === type && one.name === (name ?? one.name)).map(({ values }) => values);
    return { resources, all, outputs: withUnknowns(output_changes[id].after, output_changes[id].after_unknown) };
  };
}
