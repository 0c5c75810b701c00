// A set-up file. It saves each template that a test synthesizes, so that cfn-lint sees every kind that the tests have.
import { hash } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { Stage } from 'aws-cdk-lib';
import { expect } from 'vitest';
import { TEMPLATES } from './tools.ts';

const { synth } = Stage.prototype;

// The CDK's assertions call this too. It throws for an app that is refused, whose template is then not saved.
Stage.prototype.synth = function (options) {
  const assembly = synth.call(this, options);
  const testFile = basename(expect.getState().testPath, '.test.ts');
  for (const { template } of assembly.stacksRecursively) {
    const text = JSON.stringify(template, null, 1);
    writeFileSync(join(TEMPLATES, `${testFile}-${hash('sha256', text).slice(0, 12)}.json`), text);
  }
  return assembly;
};
