// What an instance needs of AWS while it boots, and the user data that the construct gives it.
import { execFileSync } from 'node:child_process';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { listen } from '../../lib/local/servers/emulators.ts';
import { perform, queryListener } from '../../lib/local/servers/query-server.ts';
import { deploymentOf } from '../support/deployment.ts';
import { useInstance } from '../support/instance.ts';
import { ROOT } from '../support/processes.ts';
import { IMAGE } from './images.ts';
import { bootMachine, until } from './machine.ts';

export const INSTALLER = join(ROOT, 'dist/instance');
export const GROUP_NAME = "it's a $group";

export const zipOf = (folder) =>
  execFileSync(join(IMAGE, 'usr/bin/zip'), ['-qr', '-', '.'], { cwd: folder, maxBuffer: 2 ** 26 });

/** S3 and Auto Scaling at one address. `objectAt` gives the bytes for a path, or nothing to refuse it. */
function startBootServices(objectAt) {
  const autoScaling = queryListener(
    perform({
      DescribeAutoScalingInstances: ({ InstanceIds }) => ({
        AutoScalingInstances: InstanceIds.includes('i-1') ? [{ AutoScalingGroupName: GROUP_NAME }] : [],
      }),
    }),
  );
  return listen(
    createServer((request, response) => {
      if (request.method === 'POST') return autoScaling(request, response);
      const bytes = objectAt(request.url);
      if (!bytes) return response.writeHead(403).end();
      response
        .writeHead(200, { 'content-length': bytes.length, 'last-modified': new Date(0).toUTCString() })
        .end(bytes);
    }),
  );
}

/** Call it at the top of a file. Each test then gets a table and a queue, and can launch one instance on them. */
export function useLaunches() {
  const newScene = useInstance();
  return async (context) => {
    const scene = await newScene(context);
    const { whenDone, instance } = scene;
    // As by default, the instance's tags are not in its metadata.
    instance.group = undefined;

    /** Takes `objectAt`, and the options of `bootMachine`. */
    async function launch({ objectAt, ...options }) {
      const services = await startBootServices(objectAt);
      whenDone(() => services.stop());
      // The table and the queue must come from the user data.
      const loopback = Object.entries(instance.env).filter(([name]) => name.startsWith('AWS_'));
      const fast = { IDLEFENCE_POLL_WAIT: '1s', IDLEFENCE_HEARTBEAT: '500ms' };
      const environment = { ...Object.fromEntries(loopback), ...fast, AWS_ENDPOINT_URL: services.url };
      return bootMachine(whenDone, { environment, ...options });
    }

    /** Launches an instance with the stack's user data and assets. */
    function launchFrom(stack, options) {
      const deployment = deploymentOf(stack, { FenceTable: scene.table, Jobs: scene.queueUrl });
      const { UserData } = deployment.all('LaunchTemplate')[0].Properties.LaunchTemplateData;
      const objectAt = (path) => zipOf(join(stack.node.root.outdir, `asset.${/(\w+)\.zip$/.exec(path)[1]}`));
      return launch({ userData: UserData, objectAt, ...options });
    }

    /** Launches an instance on which the command and the unit are installed, and nothing has been started. */
    const launchInstalled = (options) =>
      launch({
        userData: '#!/bin/sh\ncd /opt && unzip -q instance.zip && bash install.sh',
        ...options,
        files: { '/opt/instance.zip': zipOf(INSTALLER), ...options?.files },
      });

    const holds = async () => Object.keys((await scene.record('i-1'))?.holds ?? {});
    const released = () => until(async () => (await holds()).length === 0);
    return { ...scene, launch, launchFrom, launchInstalled, holds, released };
  };
}
