import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type App, CfnOutput, Duration } from 'aws-cdk-lib';
import { Queue } from 'aws-cdk-lib/aws-sqs';
import { buildSync } from 'esbuild';
import { FleetStack } from '../../infra/app/fleet-stack.ts';
import type { Variant } from './variant.ts';

/** The app's own fleet, with the smoke test's job, bundled into `files`, in place of the example. */
export function smokeStack(app: App, name: string, files: string, variant: Variant): FleetStack {
  const entryPoints = [join(import.meta.dirname, 'job.ts')];
  buildSync({ entryPoints, outfile: join(files, 'job.cjs'), bundle: true, platform: 'node', target: 'node22' });
  writeFileSync(join(files, 'version'), variant.workerVersion);
  return new FleetStack(app, name, {
    terminationPolicy: variant.terminationPolicy,
    ...(!variant.automatic && { targetWait: false, replaceOutdated: false }),
    worker(stack, role) {
      const reports = new Queue(stack, 'Reports');
      const endings = new Queue(stack, 'Endings');
      reports.grantSendMessages(role);
      endings.grantConsumeMessages(role);
      new CfnOutput(stack, 'ReportsUrl', { value: reports.queueUrl });
      new CfnOutput(stack, 'EndingsUrl', { value: endings.queueUrl });
      const environment = { REPORTS_URL: reports.queueUrl, ENDINGS_URL: endings.queueUrl };
      return { command: ['node-22', 'job.cjs'], files, environment, jobTimeout: Duration.hours(4) };
    },
  });
}
