// `npm run test:terraform`: OpenTofu checks the Terraform example against the providers' own schemas. It calls no service.
import { spawnSync } from 'node:child_process';
import { cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import semver from 'semver';
import { loopbackEnvironment } from '../../lib/local/environment.ts';
import { installed, ROOT } from './tools.ts';

/** The one block of the example that is newer than conda-forge's AWS provider, and the provider that brought it. */
const NEW_BLOCK = { name: 'instance_lifecycle_policy', since: '6.56' };

const tools = installed('opentofu');
const scratch = mkdtempSync(join(tmpdir(), 'idlefence-terraform-'));
process.on('exit', () => rmSync(scratch, { recursive: true, force: true }));
const example = join(scratch, 'example');
// A plan that someone has made in the example's folder is no part of it.
cpSync(join(ROOT, 'examples', 'terraform'), example, {
  recursive: true,
  filter: (path) => !/\/\.terraform/.test(path),
});

const plugins = join(tools, 'plugins');

/** Gives what OpenTofu printed. A failure ends the check. */
function tofu(...args: string[]): string {
  const options = {
    cwd: example,
    env: { ...loopbackEnvironment(), TF_CLI_CONFIG_FILE: '/dev/null' },
    encoding: 'utf8',
  } as const;
  const { status, stdout, stderr, error } = spawnSync(join(tools, 'bin', 'tofu'), args, options);
  if (status === 0) return stdout;
  console.error(`tofu ${args.join(' ')} failed.\n${error?.message ?? stdout + stderr}`);
  process.exit(1);
}

/** Replaces the one place where `pattern` matches, so that no more is left out than the check says. */
function editMain(pattern: RegExp, replacement: string): void {
  const file = join(example, 'main.tf');
  const parts = readFileSync(file, 'utf8').split(pattern);
  if (parts.length !== 2) throw new Error(`main.tf has ${parts.length - 1} matches of ${pattern}, and not one.`);
  writeFileSync(file, parts.join(replacement));
}

tofu('fmt', '-check', '-diff', '-recursive');
const [aws = ''] = readdirSync(join(plugins, 'registry.opentofu.org', 'hashicorp', 'aws'));
const leavesOut = semver.satisfies(aws, `<${NEW_BLOCK.since}`);
if (leavesOut) {
  editMain(new RegExp(`"~> ${NEW_BLOCK.since}"`), `"${aws}"`);
  // The file is formatted, so the block ends at the first brace with its indentation.
  editMain(new RegExp(`^  ${NEW_BLOCK.name} \\{$.*?^  \\}$`, 'ms'), '');
}
tofu('init', '-backend=false', '-input=false', `-plugin-dir=${plugins}`);
process.stdout.write(tofu('version'));
process.stdout.write(tofu('validate', '-no-color'));
if (leavesOut) {
  console.log(
    `Not validated: the block ${NEW_BLOCK.name} of the group in main.tf. It needs the AWS provider ` +
      `${NEW_BLOCK.since}, which the example asks for, and this check has only conda-forge's ${aws}.`,
  );
}
