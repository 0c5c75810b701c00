// The images of the machines and the containers. No registry is needed for any of them.
import { execFileSync } from 'node:child_process';
import { copyFileSync, mkdirSync, mkdtempSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { ROOT } from '../support/processes.ts';

/** The Debian system that scripts/tools/debian.sh installs. */
export const IMAGE = join(ROOT, '.cache/tools/debian/root');
/** The folder of the Node that runs the tests. A machine or a container has it at /opt/node. */
export const NODE_PREFIX = dirname(dirname(process.execPath));
export const NODE_IN_IMAGE = '/opt/node/bin/node';

/** `fill` puts the files in a folder, which isolated.sh removes. */
function tarOf(fill) {
  const folder = mkdtempSync(join(tmpdir(), 'image-'));
  fill(folder);
  return execFileSync('tar', ['-c', '--mode=a+rX', '.'], { cwd: folder, maxBuffer: 2 ** 26 });
}

/** A job that prints its input and goes on until `FINISH_RENDERERS`. As process 1 with no handler, it ignores SIGTERM. */
const RENDER = '#!/bin/busybox sh\necho "rendering $(cat)"\nuntil [ -e /go ]; do sleep 0.1; done\necho rendered\n';
export const rendererTar = () =>
  tarOf((folder) => {
    mkdirSync(join(folder, 'bin'));
    copyFileSync(join(ROOT, '.cache/tools/docker/bin/busybox'), join(folder, 'bin/busybox'));
    writeFileSync(join(folder, 'render'), RENDER, { mode: 0o755 });
  });
export const importRenderer = (file) => `docker import --change 'CMD ["/render"]' ${file} renderer`;
/** The container may end before `docker exec` has heard how its own command did. */
export const FINISH_RENDERERS =
  'for id in $(docker ps -q --filter ancestor=renderer); do docker exec --detach "$id" busybox touch /go; done';

/** An image that is Debian with Node once it has `DEBIAN_MOUNTS`. Importing the whole system would take far longer. */
export const debianTar = () =>
  tarOf((folder) => {
    for (const name of ['bin', 'lib', 'lib64']) symlinkSync(`usr/${name}`, join(folder, name));
    mkdirSync(join(folder, 'tmp'));
  });
export const DEBIAN_MOUNTS = [`${IMAGE}/usr:/usr`, `${NODE_PREFIX}:/opt/node`, `${ROOT}:/app`].flatMap((mount) => [
  '--volume',
  `${mount}:ro`,
]);
