// The example, against the providers' own schemas.
import { cpSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import semver from 'semver';
import { expect, test } from 'vitest';
import { init, MODULE, PLUGINS, scratch, tofu } from './tofu.ts';

/** The one block of the example that is newer than conda-forge's AWS provider, and the provider that brought it. */
const NEW_BLOCK = { name: 'instance_lifecycle_policy', since: '6.56' };

const example = join(scratch, 'example');
// A plan that someone has made in the example's folder is no part of it.
cpSync(dirname(MODULE), example, { recursive: true, filter: (path) => !/\/\.terraform/.test(path) });

/** Replaces the one place where `pattern` matches, so that no more is left out than the check says. */
function editMain(pattern, replacement) {
  const file = join(example, 'main.tf');
  const parts = readFileSync(file, 'utf8').split(pattern);
  expect(parts).toHaveLength(2);
  writeFileSync(file, parts.join(replacement));
}

test('the example and its module are formatted and valid', async () => {
  await tofu(example, 'fmt', '-check', '-diff', '-recursive');
  const [aws] = readdirSync(join(PLUGINS, 'registry.opentofu.org', 'hashicorp', 'aws'));
  if (semver.satisfies(aws, `<${NEW_BLOCK.since}`)) {
    editMain(new RegExp(`"~> ${NEW_BLOCK.since}"`), `"${aws}"`);
    // The file is formatted, so the block ends at the first brace with its indentation.
    editMain(new RegExp(`^  ${NEW_BLOCK.name} \\{$.*?^  \\}$`, 'ms'), '');
    console.log(
      `Not validated: the block ${NEW_BLOCK.name} of the group in main.tf. It needs the AWS provider ` +
        `${NEW_BLOCK.since}, which the example asks for, and this check has only conda-forge's ${aws}.`,
    );
  }
  await init(example);
  expect(JSON.parse(await tofu(example, 'validate', '-json'))).toMatchObject({ valid: true, diagnostics: [] });
});
