// SPDX-License-Identifier: GPL-2.0
/*
 * The file through which a VMM reads or writes a saved state. The file can outlive the device.
 *
 * The write() that completes a state also loads it, so that a failed load is an error of
 * write(). QEMU fails the migration on such an error. If leaving RESUMING failed instead, QEMU
 * would reset the device and run the guest.
 */
#include <linux/anon_inodes.h>
#include <linux/file.h>

#include "vfio/vfio.h"

struct pvrdma_stream {
	struct mutex lock;		/* guards the rest */
	struct pvrdma_pci *pci;		/* NULL once the device has left STOP_COPY or RESUMING */
	u8 *data;
	size_t room;
	/* The length of the whole state, or of the header until the header has arrived. */
	size_t length;
	size_t done;
	/* A reader has got only hints so far, or a writer has sent its hints. */
	bool hinted;
	int err;
};

static ssize_t pvrdma_stream_read(struct file *file, char __user *buf, size_t count, loff_t *pos)
{
	struct pvrdma_stream *stream = file->private_data;
	loff_t done;
	ssize_t ret;

	mutex_lock(&stream->lock);
	done = stream->done;
	ret = stream->pci ? simple_read_from_buffer(buf, count, &done, stream->data,
						    stream->length) : -ENODEV;
	stream->done = done;
	/* VFIO reserves the end of the file for the end of the state. */
	if (!ret && count && stream->hinted)
		ret = -ENOMSG;
	mutex_unlock(&stream->lock);
	return ret;
}

static long pvrdma_stream_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct pvrdma_stream *stream = file->private_data;
	struct vfio_precopy_info info;
	int err = 0;

	if (cmd != VFIO_MIG_GET_PRECOPY_INFO)
		return -ENOTTY;
	if (copy_from_user(&info, (void __user *)arg, sizeof(info)))
		return -EFAULT;
	mutex_lock(&stream->lock);
	if (!stream->pci)
		err = -ENODEV;
	else if (info.argsz < sizeof(info) || !stream->hinted || (file->f_mode & FMODE_WRITE))
		err = -EINVAL;
	info = (struct vfio_precopy_info){ info.argsz, 0, stream->length - stream->done };
	mutex_unlock(&stream->lock);
	return err ?: copy_to_user((void __user *)arg, &info, sizeof(info)) ? -EFAULT : 0;
}

static int pvrdma_stream_refuse(struct pvrdma_stream *stream, const char *cause,
				const char *detail, int err)
{
	pvrdma_dev_load_refuse(&stream->pci->dev, stream->done, cause, detail);
	pvrdma_dev_clear(&stream->pci->dev);
	return err;
}

/* Grows the buffer as data arrives, so that a header alone cannot cause a large allocation. */
static int pvrdma_stream_grow(struct pvrdma_stream *stream)
{
	size_t room = min(max_t(size_t, 2 * stream->room, SZ_64K), stream->length);
	u8 *data = kvmalloc(room, GFP_KERNEL_ACCOUNT);

	if (!data)
		return pvrdma_stream_refuse(stream, "memlock", "the host has no memory for it",
					    -ENOMEM);
	if (stream->done)
		memcpy(data, stream->data, stream->done);
	kvfree(stream->data);
	stream->data = data;
	stream->room = room;
	return 0;
}

/* Checks a header once it has arrived, or loads the hints or the state that it describes. */
static int pvrdma_stream_act(struct pvrdma_stream *stream)
{
	const struct pvrdma_saved_header *header = (void *)stream->data;
	struct pvrdma_pci *pci = stream->pci;
	u8 config[PVRDMA_CONFIG_SIZE];
	s64 length;
	int err;

	if (stream->length == sizeof(*header)) {
		length = pvrdma_dev_load_length(&pci->dev, header);
		if (length < 0)
			return length;
		stream->length = length;
		if (stream->done < stream->length)
			return 0;
	}
	if (header->magic == PVRDMA_HINTS_MAGIC) {
		if (stream->hinted)
			return pvrdma_stream_refuse(stream, "malformed", "it has hints twice",
						    -EINVAL);
		pvrdma_dev_load_hints(&pci->dev, header);
		stream->hinted = true;
		stream->length = sizeof(*header);
		stream->done = 0;
		stream->room = 0;
		return 0;
	}
	err = pvrdma_dev_load(&pci->dev, stream->data, config);
	if (!err)
		pvrdma_config_load(pci, config);
	return err;
}

static int pvrdma_stream_take(struct pvrdma_stream *stream, const char __user *buf, size_t count)
{
	size_t n;
	int err;

	for (; count; buf += n, count -= n) {
		if (stream->done == stream->length)
			return pvrdma_stream_refuse(stream, "malformed", "bytes follow its end",
						    -EINVAL);
		err = stream->done == stream->room ? pvrdma_stream_grow(stream) : 0;
		if (err)
			return err;
		n = min(count, stream->room - stream->done);
		if (copy_from_user(stream->data + stream->done, buf, n))
			return -EFAULT;
		stream->done += n;
		err = stream->done == stream->length ? pvrdma_stream_act(stream) : 0;
		if (err)
			return err;
	}
	return 0;
}

static ssize_t pvrdma_stream_write(struct file *file, const char __user *buf, size_t count,
				   loff_t *pos)
{
	struct pvrdma_stream *stream = file->private_data;
	int err;

	mutex_lock(&stream->lock);
	err = stream->pci ? stream->err ?: pvrdma_stream_take(stream, buf, count) : -ENODEV;
	stream->err = err;
	mutex_unlock(&stream->lock);
	return err ?: count;
}

static int pvrdma_stream_release(struct inode *inode, struct file *file)
{
	kfree(file->private_data);
	return 0;
}

/* A file is opened for one direction only. */
static const struct file_operations pvrdma_stream_fops = {
	.owner		= THIS_MODULE,
	.read		= pvrdma_stream_read,
	.write		= pvrdma_stream_write,
	.unlocked_ioctl	= pvrdma_stream_ioctl,
	.compat_ioctl	= compat_ptr_ioctl,
	.release	= pvrdma_stream_release,
};

static struct file *pvrdma_stream_open(struct pvrdma_pci *pci, int flags)
{
	struct pvrdma_stream *stream = kzalloc(sizeof(*stream), GFP_KERNEL_ACCOUNT);
	struct file *file;

	if (!stream)
		return ERR_PTR(-ENOMEM);
	mutex_init(&stream->lock);
	stream->pci = pci;
	stream->length = sizeof(struct pvrdma_saved_header);
	file = anon_inode_getfile("pvrdma_mdev-state", &pvrdma_stream_fops, stream, flags);
	if (IS_ERR(file))
		kfree(stream);
	else
		stream_open(file_inode(file), file);
	return file;
}

/*
 * Detaches a file from its device, and drops the device's reference to the file. With @judge, it
 * also finishes a load, and returns an error if the load has failed or is incomplete.
 */
int pvrdma_stream_end(struct file *file, bool judge)
{
	struct pvrdma_stream *stream = file->private_data;
	int err = 0;

	mutex_lock(&stream->lock);
	if (judge && (file->f_mode & FMODE_WRITE)) {
		err = stream->err;
		if (!err && stream->done < stream->length)
			err = pvrdma_stream_refuse(stream, "truncated", "it ends too early",
						   -EINVAL);
		err = err ?: pvrdma_dev_load_end(&stream->pci->dev, stream->data);
	}
	stream->pci = NULL;
	kvfree(stream->data);
	mutex_unlock(&stream->lock);
	fput(file);
	return err;
}

static void *pvrdma_stream_state(struct pvrdma_pci *pci, size_t *length)
{
	u8 config[PVRDMA_CONFIG_SIZE];

	pvrdma_config_read(pci, 0, config, sizeof(config));
	return pvrdma_dev_save(&pci->dev, config, length);
}

/* Opens a file with the state, or with @hints a file to which the state is added later. */
struct file *pvrdma_stream_save(struct pvrdma_pci *pci, bool hints)
{
	struct file *file = pvrdma_stream_open(pci, O_RDONLY);
	struct pvrdma_stream *stream;
	void *data;

	if (IS_ERR(file))
		return file;
	stream = file->private_data;
	stream->hinted = hints;
	data = hints ? pvrdma_dev_save_hints(&pci->dev, &stream->length) :
		       pvrdma_stream_state(pci, &stream->length);
	if (IS_ERR(data)) {
		fput(file);
		return data;
	}
	stream->data = data;
	return file;
}

/* Appends the state to a file of hints, some of which the VMM may not have read yet. */
int pvrdma_stream_add_state(struct file *file)
{
	struct pvrdma_stream *stream = file->private_data;
	size_t length, left;
	u8 *state, *data;

	state = pvrdma_stream_state(stream->pci, &length);
	if (IS_ERR(state))
		return PTR_ERR(state);
	mutex_lock(&stream->lock);
	left = stream->length - stream->done;
	data = left + length <= INT_MAX ? kvmalloc(left + length, GFP_KERNEL_ACCOUNT) : NULL;
	if (data) {
		memcpy(data, stream->data + stream->done, left);
		memcpy(data + left, state, length);
		kvfree(stream->data);
		stream->data = data;
		stream->done = 0;
		stream->length = left + length;
		stream->hinted = false;
	}
	mutex_unlock(&stream->lock);
	kvfree(state);
	return data ? 0 : -ENOMEM;
}

struct file *pvrdma_stream_load(struct pvrdma_pci *pci)
{
	struct file *file = pvrdma_stream_open(pci, O_WRONLY);

	if (!IS_ERR(file))
		pvrdma_dev_clear(&pci->dev);
	return file;
}
