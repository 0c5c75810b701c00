// Builds dist/ for a Terraform module that came from a git URL. Terraform runs this at every plan, as an external data
// source, which may print nothing but JSON. Plain JavaScript, since it runs on whichever Node the machine has.
import { spawnSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';

// The build is made in a copy and moved into place. Several modules may then share this folder, a build that is
// interrupted leaves no half of dist/, and the build's tools do not stay in .terraform.
if (!existsSync('dist')) {
  mkdirSync('.cache', { recursive: true });
  const copy = mkdtempSync(join('.cache', 'terraform-'));
  try {
    const sources = readdirSync('.').filter((name) => !/^(\.|dist$|node_modules$|examples$)/.test(name));
    for (const name of sources) cpSync(name, join(copy, name), { recursive: true });
    const install =
      'npm ci --include=dev --ignore-scripts --prefer-offline --no-audit --no-fund --loglevel=error && npm run prepare';
    const { status } = spawnSync(install, { cwd: copy, shell: true, stdio: ['ignore', 2, 2] });
    if (status !== 0) throw new Error('npm failed.');
    renameSync(join(copy, 'dist'), 'dist');
  } catch (error) {
    // Another module's build may have finished first.
    if (!existsSync('dist')) {
      console.error(
        `idlefence could not be built: ${error.message} A module from git needs Node, npm and an npm registry. ` +
          'Or give the module `package`, the folder of an installed idlefence.',
      );
      process.exitCode = 1;
    }
  } finally {
    rmSync(copy, { recursive: true, force: true });
  }
}
console.log('{}');
